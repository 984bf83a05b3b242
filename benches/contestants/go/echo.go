package main

import (
	"fmt"
	"io"
	"net"
	"time"
)

func listen() net.Listener {
	listener, err := net.Listen("tcp", *addr)
	must(err)
	return listener
}

// Go turns Nagle's algorithm off by itself.
func acceptOne(listener net.Listener) {
	conn, err := listener.Accept()
	must(err)
	go func() {
		defer conn.Close()
		buffer := make([]byte, 1024)
		for {
			must(conn.SetReadDeadline(time.Now().Add(readTimeout)))
			length, err := conn.Read(buffer)
			if err == nil {
				_, err = conn.Write(buffer[:length])
			}
			if err != nil {
				return
			}
		}
	}()
}

func echo(count int) {
	listener := listen()
	clients := make([]net.Conn, count)
	for index := range clients {
		conn, err := net.Dial("tcp", listener.Addr().String())
		must(err)
		clients[index] = conn
		acceptOne(listener)
	}
	m := startMeter()
	m.operations = sumOver(count, func(index int) (done int) {
		conn := clients[index]
		var message, reply [messageSize]byte
		for ; m.isOpen(); done++ {
			message[0] = byte(done + 1)
			_, err := conn.Write(message[:])
			must(err)
			must(conn.SetReadDeadline(time.Now().Add(readTimeout)))
			_, err = io.ReadFull(conn, reply[:])
			must(err)
			check(reply == message, "wrong reply")
		}
		return done
	})
	m.finish()
}

func echoServer(int) {
	listener := listen()
	fmt.Println("listening on", listener.Addr())
	for {
		acceptOne(listener)
	}
}
