package main

import "sync"

// Go has no park: a channel that carries nothing is its cheapest wake.
func parkWake(int) {
	leader, partner := make(chan struct{}), make(chan struct{})
	go func() {
		for range partner {
			leader <- struct{}{}
		}
	}()
	m := startMeter()
	for m.batch(trips) {
		for range trips {
			partner <- struct{}{}
			<-leader
		}
	}
	m.finish()
}

func pingPong(int) {
	ping, pong := make(chan int), make(chan int)
	go func() {
		for number := range ping {
			pong <- number + 1
		}
	}()
	m := startMeter()
	for m.batch(trips) {
		for number := range trips {
			ping <- number
			check(<-pong == number+1, "wrong reply")
		}
	}
	m.finish()
}

func fanIn(count int) {
	m := startMeter()
	for m.batch(count * burst) {
		numbers := make(chan int, capacity)
		var producers sync.WaitGroup
		for range count {
			producers.Go(func() {
				for number := range burst {
					numbers <- number
				}
			})
		}
		sum := 0
		for range count * burst {
			sum += <-numbers
		}
		check(sum == count*sumBelow(burst), "wrong sum")
		producers.Wait()
	}
	m.finish()
}

func mutex(count int) {
	m := startMeter()
	for m.batch(count * burst) {
		var total struct {
			sync.Mutex
			value int
		}
		sumOver(count, func(int) int {
			for range burst {
				total.Lock()
				total.value++
				total.Unlock()
			}
			return 0
		})
		check(total.value == count*burst, "wrong total")
	}
	m.finish()
}
