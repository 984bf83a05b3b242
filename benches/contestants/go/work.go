package main

import "time"

// The amounts of work, as in ../../kit/src/work.rs.
const (
	trips       = 500
	yieldsAGo   = 200
	burst       = 50_000
	capacity    = 1024
	wave        = 1_000
	hopsABatch  = 2_000
	calls       = 250
	items       = 2_000
	jobsAWorker = 8
	messageSize = 64
	readTimeout = 30 * time.Second
	nap         = 200 * time.Microsecond
	messageJob  = 550
	blocks      = 25
	fileCalls   = 100
	smallFile   = 4096
	lines       = 10_000
	recordSize  = 100
	relayGap    = 100 * time.Microsecond
	tinyJob     = 11_000
	shortJob    = 500_000
	mediumJob   = 5_000_000
	longJob     = 20_000_000
	slice       = 10_000
	stride      = 100
)

//go:noinline
func compute(steps int) uint64 {
	x := uint64(1)
	for range steps {
		x ^= x << 13
		x ^= x >> 7
		x ^= x << 17
	}
	return x
}

func sumBelow(n int) int {
	return n * (n - 1) / 2
}

func scatteredTimeout(task, turn int) time.Duration {
	return time.Duration(100_000+(task+turn)*40_503%65_536) * time.Millisecond
}
