// The workloads on goroutines. The command line and the report are those of ../../kit.
package main

import (
	"flag"
	"fmt"
	"log"
	"os"
	"runtime"
)

var (
	ms      = flag.Int("ms", 200, "repeat the work for this many milliseconds")
	tasks   = flag.Int("tasks", 0, "the size of the workload (default: as in the main table)")
	workers = flag.Int("workers", 0, "GOMAXPROCS (default: Go's own)")
	busy    = flag.Bool("busy", false, "keep two compute tasks a core running (latency)")
	timers  = flag.Bool("timers", false, "give each wait a timeout (crowd)")
	addr    = flag.String("addr", "127.0.0.1:0", "where to listen")
)

func main() {
	log.SetFlags(0)
	check(len(os.Args) > 1, "usage: bench-go WORKLOAD [--tasks N ...]")
	must(flag.CommandLine.Parse(os.Args[2:]))
	runtime.GOMAXPROCS(*workers)

	workload, known := map[string]struct {
		run   func(count int)
		count int
	}{
		"park-wake":    {parkWake, 0},
		"ping-pong":    {pingPong, 0},
		"fan-in":       {fanIn, 4},
		"mutex":        {mutex, 8},
		"yield":        {yields, 64},
		"spawn":        {spawn, 64},
		"skynet":       {skynet, 1_000_000},
		"compute":      {computeTasks, 64},
		"park-compute": {parkCompute, runtime.GOMAXPROCS(0)},
		"memory":       {memory, 1_000_000},
		"crowd":        {waves, 1_000},
		"echo":         {echo, 1},
		"echo-server":  {echoServer, 0},
		"sleep":        {sleep, 0},
		"latency":      {latency, 0},
	}[os.Args[1]]
	check(known, fmt.Sprintf("this contestant has no %q workload", os.Args[1]))
	if *tasks > 0 {
		workload.count = *tasks
	}
	workload.run(workload.count)
}

func check(ok bool, problem string) {
	if !ok {
		log.Fatal(problem)
	}
}

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
