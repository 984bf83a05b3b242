//! TCP echo over loopback.

use std::io::{Read, Write};

use bench_kit::work::{MESSAGE, READ_TIMEOUT};
use bench_kit::{Meter, Params, Report};

use super::{join_all, spawn_all};
use crate::net::{TcpListener, TcpStream};
use crate::thread;

fn configure(stream: TcpStream) -> TcpStream {
    stream.set_nodelay(true).unwrap();
    stream.set_read_timeout(Some(READ_TIMEOUT)).unwrap();
    stream
}

/// The client's and the server's end of a new connection.
pub fn connect(listener: &TcpListener) -> (TcpStream, TcpStream) {
    let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    (configure(client), configure(listener.accept().unwrap().0))
}

pub fn round_trip(stream: &mut TcpStream, fill: u8) {
    let mut reply = [0; MESSAGE];
    stream.write_all(&[fill; MESSAGE]).unwrap();
    stream.read_exact(&mut reply).unwrap();
    assert_eq!(reply, [fill; MESSAGE]);
}

fn spawn_handler(mut stream: TcpStream) {
    thread::spawn(move || {
        let mut buffer = [0; 1024];
        while let Ok(length @ 1..) = stream.read(&mut buffer) {
            if stream.write_all(&buffer[..length]).is_err() {
                break;
            }
        }
    });
}

pub fn both_ends(params: Params) -> Report {
    let listener = TcpListener::bind(params.addr).unwrap();
    let mut clients = Vec::new();
    for _ in 0..params.tasks() {
        let (client, server) = connect(&listener);
        spawn_handler(server);
        clients.push(client);
    }
    let mut meter = Meter::start(&params);
    let window = meter.window;
    let tasks = spawn_all(clients.len(), |_| {
        let mut stream = clients.pop().unwrap();
        move || {
            let mut trips = 0;
            while window.is_open() {
                trips += 1;
                round_trip(&mut stream, trips as u8);
            }
            // Closed after the clock has stopped.
            (trips, stream)
        }
    });
    for (trips, stream) in join_all(tasks) {
        meter.count(trips);
        clients.push(stream);
    }
    meter.finish()
}

pub fn server(params: Params) -> Report {
    let listener = TcpListener::bind(params.addr).unwrap();
    println!("listening on {}", listener.local_addr().unwrap());
    loop {
        spawn_handler(configure(listener.accept().unwrap().0));
    }
}
