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
	tasks   = flag.Int("tasks", 0, "the size of the workload (default: as in docs/performance.md)")
	workers = flag.Int("workers", 0, "GOMAXPROCS (default: Go's own)")
	busy    = flag.Bool("busy", false, "keep two compute tasks a core running (latency)")
	timers  = flag.Bool("timers", false, "give each wait a timeout (crowd)")
	addr    = flag.String("addr", "127.0.0.1:0", "where to listen")

	steps  = flag.Int("steps", 0, "steps of computing in one piece of work (default: as in docs/performance.md)")
	period = flag.Int("period", 0, "one task in this many is the busy one (default: 2 for skew, 100 for tails)")
	gap    = flag.Int("gap", 0, "microseconds to sleep (default: 500 for quiet-call, 2000 for a blocking call, else 1000)")
	_      = flag.Bool("beside", false, "ignored: Go has no way to say where a goroutine runs")
	parked = flag.Bool("parked", false, "hold the input back until the task has started (subtask)")
	cold   = flag.Bool("cold", false, "include the start of the tasks in the time (ring)")
	flat   = flag.Bool("flat", false, "let one parent start all the tasks (skew)")
	quiet  = flag.Int("quiet", 300, "tasks that stay parked (pool)")
	slots  = flag.Int("capacity", 64, "slots in each channel (pipeline)")
	load   = flag.Int("load", 80, "the arrival rate, as a percentage of capacity (tails)")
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

		"ring":               {ring, 503},
		"actors":             {actors, 200},
		"pipeline":           {pipeline, 2},
		"subtask":            {subtask, 1},
		"helpers":            {helpers, 32},
		"quiet-call":         {quietCall, 0},
		"skew":               {skew, 8},
		"pool":               {pool, 8},
		"backlog":            {backlog, 1_000},
		"tails":              {tails, 0},
		"sleep-beside-loops": {sleepBesideLoops, 20},
		"yield-once":         {yieldOnce, 1_000},

		"native-block":     {block, 64},
		"undeclared-block": {block, 64},
		"native-syscall":   {nativeSyscall, 0},
		"fs-read":          {fsRead, 0},
		"fs-metadata":      {fsMetadata, 0},
		"fs-lines":         {fsLines, 0},
		"fs-records":       {fsRecords, 0},
		"fs-create":        {fsCreate, 0},
	}[os.Args[1]]
	check(known, fmt.Sprintf("this contestant has no %q workload", os.Args[1]))
	if *tasks > 0 {
		workload.count = *tasks
	}
	workload.run(workload.count)
}

// given is the value of the named flag, or the workload's own default if it was not set.
func given(name string, value, fallback int) int {
	flag.Visit(func(set *flag.Flag) {
		if set.Name == name {
			fallback = value
		}
	})
	return fallback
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
