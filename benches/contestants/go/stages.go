package main

// The token is the number of hops left. The task that receives zero reports its index.
func ring(count int) {
	m := startMeter()
	finishers := make(chan int)
	tokens := make([]chan int, count)
	for index := range tokens {
		// With a slot, so that a ring of one can send to itself.
		tokens[index] = make(chan int, 1)
	}
	for index, own := range tokens {
		next := tokens[(index+1)%count]
		go func() {
			for left := range own {
				if left == 0 {
					finishers <- index
				} else {
					next <- left - 1
				}
			}
		}()
	}
	travel := func(hops int) {
		tokens[0] <- hops
		check(<-finishers == hops%count, "wrong finisher")
	}
	// Unless the run is cold, every task has started before the clock does.
	travel(count)

	hops := max(hopsABatch, count)
	if !*cold {
		m = startMeter()
	}
	for m.batch(hops) {
		travel(hops)
	}
	m.finish()
}

// As in the ring, but each token hops to an actor that nextActor chooses.
func actors(count int) {
	work, finishers := given("steps", *steps, messageJob), make(chan struct{})
	inboxes := make([]chan int, count)
	for index := range inboxes {
		// With a slot for each token, so that no send waits.
		inboxes[index] = make(chan int, 2)
	}
	for index, own := range inboxes {
		go func() {
			for left := range own {
				compute(work)
				if left == 0 {
					finishers <- struct{}{}
				} else {
					inboxes[nextActor(index, left, count)] <- left - 1
				}
			}
		}()
	}
	travel := func(tokens, hops int) {
		for _, inbox := range inboxes[:tokens] {
			inbox <- hops
		}
		for range tokens {
			<-finishers
		}
	}
	travel(count, 0)

	m := startMeter()
	for m.batch(2 * hopsABatch) {
		travel(2, hopsABatch-1)
	}
	m.finish()
}

func nextActor(sender, left, count int) int {
	return (sender + 1 + left*40_503%65_521) % count
}

// Each stage adds what it computes to the item. The caller is the last stage.
func pipeline(count int) {
	check(count >= 2, "a pipeline has at least two stages")
	steps := given("steps", *steps, tinyJob)
	added := compute(steps) * uint64(count)
	m := startMeter()
	for m.batch(items) {
		first := make(chan uint64, *slots)
		go func() {
			defer close(first)
			for item := range uint64(items) {
				first <- item + compute(steps)
			}
		}()
		last := first
		for range count - 2 {
			input, output := last, make(chan uint64, *slots)
			go func() {
				defer close(output)
				for item := range input {
					output <- item + compute(steps)
				}
			}()
			last = output
		}
		for item := range uint64(items) {
			check(<-last+compute(steps) == item+added, "wrong item")
		}
	}
	m.finish()
	reportChecksum(added)
}
