//! The accept loop, the cap and the drain, and the web and metrics servers built on them.

mod budget;
mod call;
mod cap;
mod client;
mod closing;
mod conformance;
mod departure;
mod drain;
mod failures;
mod frames;
mod http1;
mod http2;
mod idle;
mod listen;
mod mistakes;
mod pem;
mod rig;
mod scrape;
mod streaming;
mod tls;
mod tunnels;
mod unread;
mod websocket;

#[global_allocator]
static ALLOCATOR: sapwood_tests::Heap = sapwood_tests::Heap;
