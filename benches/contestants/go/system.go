package main

import (
	"bufio"
	"bytes"
	"os"
	"syscall"
)

// block serves both blocking workloads, since Go declares every system call by itself.
func block(count int) {
	nanos := 1000 * int64(given("gap", *gap, 2000))
	m := startMeter()
	for m.batch(count * blocks) {
		sumOver(count, func(int) int {
			for range blocks {
				left := syscall.NsecToTimespec(nanos)
				for syscall.Nanosleep(&left, &left) == syscall.EINTR {
				}
			}
			return 0
		})
	}
	m.finish()
}

// repeat makes call in batches of count.
func repeat(count int, call func()) {
	m := startMeter()
	for m.batch(count) {
		for range count {
			call()
		}
	}
	m.finish()
}

func nativeSyscall(int) {
	parent := uintptr(os.Getppid())
	repeat(trips, func() {
		// Unlike Getppid, Syscall tells the scheduler that the call may block.
		found, _, _ := syscall.Syscall(syscall.SYS_GETPPID, 0, 0, 0)
		check(found == parent, "wrong parent")
	})
}

func fileWith(contents []byte) string {
	file, err := os.CreateTemp("", "")
	must(err)
	_, err = file.Write(contents)
	must(err)
	must(file.Close())
	return file.Name()
}

func fsRead(int) {
	contents := bytes.Repeat([]byte("x"), smallFile)
	path := fileWith(contents)
	defer os.Remove(path)
	repeat(fileCalls, func() {
		found, err := os.ReadFile(path)
		must(err)
		check(bytes.Equal(found, contents), "wrong contents")
	})
}

func fsMetadata(int) {
	path := fileWith(bytes.Repeat([]byte("x"), smallFile))
	defer os.Remove(path)
	repeat(fileCalls, func() {
		found, err := os.Stat(path)
		must(err)
		check(found.Size() == smallFile, "wrong length")
	})
}

func record() []byte {
	return append(bytes.Repeat([]byte("x"), recordSize-1), '\n')
}

func fsLines(int) {
	path := fileWith(bytes.Repeat(record(), lines))
	defer os.Remove(path)
	m := startMeter()
	for m.batch(lines) {
		file, err := os.Open(path)
		must(err)
		total := 0
		for scanner := bufio.NewScanner(file); scanner.Scan(); {
			total += len(scanner.Text()) + 1
		}
		must(file.Close())
		check(total == lines*recordSize, "wrong length")
	}
	m.finish()
}

func fsRecords(int) {
	path, record := fileWith(nil), record()
	defer os.Remove(path)
	m := startMeter()
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
	must(err)
	for m.batch(lines) {
		must(file.Truncate(0))
		for range lines {
			_, err = file.Write(record)
			must(err)
		}
		found, err := file.Stat()
		must(err)
		check(found.Size() == lines*recordSize, "wrong length")
	}
	m.finish()
}

func fsCreate(int) {
	dir, err := os.MkdirTemp("", "")
	must(err)
	defer os.Remove(dir)
	path := dir + "/file"
	repeat(fileCalls, func() {
		file, err := os.Create(path)
		must(err)
		must(file.Close())
		found, err := os.Stat(path)
		must(err)
		check(found.Mode().IsRegular(), "not a file")
		must(os.Remove(path))
	})
}
