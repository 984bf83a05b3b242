//! TCP clients and capped servers for scripts.

use crate::message::{Code, Message};
use crate::state::{limit, reply};
use crate::tasks::run_reported;
use mlua::{BString, Error, Lua, Result, Table, UserData, UserDataMethods, Variadic};
use sapwood::deadline;
use sapwood::net::TcpStream;
use sapwood::serve::{self, Cap, Shutdown};
use sapwood::sync::Mutex;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::num::NonZeroUsize;
use std::sync::Arc;

/// The most that a peer can make `read_line` hold, line end included.
const LONGEST_LINE: usize = 1 << 20;

/// Adds `connect` and `listen` to `module`.
pub fn install(lua: &Lua, module: &Table) -> Result<()> {
    let connect = |lua: &Lua, (address, seconds): (String, _)| {
        let stream = deadline::within(limit(seconds)?, || TcpStream::connect(address.as_str()));
        reply(lua, stream.map(Socket::new).map_err(describe))
    };
    module.set("connect", lua.create_function(connect)?)?;
    let listen = |lua: &Lua, (address, cap): (String, usize)| {
        let cap =
            NonZeroUsize::new(cap).ok_or_else(|| Error::runtime("the cap must be at least 1"))?;
        reply(lua, Server::bind(&address, cap))
    };
    module.set("listen", lua.create_function(listen)?)
}

fn describe(error: io::Error) -> String {
    match error.kind() {
        ErrorKind::TimedOut => "timeout".into(),
        _ => error.to_string(),
    }
}

struct Socket {
    reader: BufReader<TcpStream>,
    /// What a read that timed out had of its line.
    line: Vec<u8>,
}

impl Socket {
    fn new(stream: TcpStream) -> Self {
        Self {
            reader: BufReader::new(stream),
            line: Vec::new(),
        }
    }

    fn read_line(&mut self) -> io::Result<BString> {
        let room = (LONGEST_LINE - self.line.len()) as u64;
        self.reader
            .by_ref()
            .take(room)
            .read_until(b'\n', &mut self.line)?;
        if self.line.pop_if(|last| *last == b'\n').is_some() {
            self.line.pop_if(|last| *last == b'\r');
        } else if self.line.is_empty() {
            return Err(io::Error::other("closed"));
        } else if self.line.len() == LONGEST_LINE {
            return Err(io::Error::other("the line is longer than 1 MiB"));
        }
        Ok(std::mem::take(&mut self.line).into())
    }
}

impl UserData for Socket {
    fn add_methods<M: UserDataMethods<Self>>(methods: &mut M) {
        methods.add_method_mut("read_line", |lua, socket, seconds| {
            let line = deadline::within(limit(seconds)?, || socket.read_line());
            reply(lua, line.map_err(describe))
        });
        methods.add_method_mut("write", |lua, socket, (text, seconds): (BString, _)| {
            let written =
                deadline::within(limit(seconds)?, || socket.reader.get_mut().write_all(&text));
            reply(lua, written.map(|()| true).map_err(describe))
        });
        methods.add_method("close", |lua, socket, ()| {
            reply(lua, socket.reader.get_ref().close().map(|()| true))
        });
    }
}

/// A bound port that one task serves and any task may shut down.
#[derive(Clone)]
pub struct Server {
    unserved: Arc<Mutex<Option<serve::Server>>>,
    address: String,
    shutdown: Shutdown,
}

impl Server {
    fn bind(address: &str, cap: NonZeroUsize) -> io::Result<Self> {
        let shutdown = Shutdown::new();
        let server = serve::Server::builder()
            .shutdown(&shutdown)
            .cap(&Cap::wait(cap.get()))
            .bind(address)?;
        Ok(Self {
            address: server.local_addr()?.to_string(),
            unserved: Arc::new(Mutex::new(Some(server))),
            shutdown,
        })
    }
}

impl UserData for Server {
    fn add_methods<M: UserDataMethods<Self>>(methods: &mut M) {
        methods.add_method("address", |_, server, ()| Ok(server.address.clone()));
        methods.add_method("shutdown", |_, server, ()| {
            server.shutdown.request();
            Ok(())
        });
        methods.add_method(
            "serve",
            |lua, server, (code, arguments): (Code, Variadic<Message>)| {
                let unserved = server
                    .unserved
                    .lock()
                    .expect("nothing panics under this lock")
                    .take();
                let server =
                    unserved.ok_or_else(|| Error::runtime("a server can be served only once"))?;
                let handler = move |stream| {
                    let arguments = (Socket::new(stream), arguments.clone());
                    let _reported = run_reported(|lua| code.load(lua)?.call(arguments));
                };
                reply(lua, server.serve(handler))
            },
        );
    }
}
