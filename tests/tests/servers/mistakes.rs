//! A mistake in a handler or in a setting is told to somebody.

use std::io::{self, ErrorKind};
use std::time::Duration;

use sapwood::serve::{self, Cap};
use sapwood::web::{self, Responder, Response, StreamingRequest};
use sapwood_tests::{each_config, isolated, scenario};

use crate::call::*;
use crate::rig::*;

fn failing(mut request: StreamingRequest, responder: Responder, _: &Gate) -> io::Result<()> {
    match request.uri().path() {
        "/upload" => responder.send(Response::new(
            request.body_mut().read_whole().map_err(io::Error::other)?,
        )),
        _ => Err(io::Error::other("the disk\nis full")),
    }
}

scenario! {
    fn on_error_has_a_handlers_error_but_not_a_clients_fault() {
        for protocol in SAMPLE {
            let (report, errors) = sapwood::channel::unbounded();
            let hook = move |error: &io::Error| report.send(error.to_string()).unwrap();
            let site = Site::new(protocol, |web| web.max_body_bytes(1).on_error(hook), failing);
            site.call("POST", "/upload", &[("content-length", "2")]).status();
            assert_eq!(site.call("GET", "/", &[]).status(), 500);
            site.finish(());
            assert_eq!(Vec::from_iter(errors.try_iter()), ["the disk\nis full"]);
        }
    }
}

each_config! {
    fn without_on_error_a_handlers_error_is_one_line_on_stderr(config) {
        let output = isolated(|| config.run(|| {
            let site = Site::new(Protocol::Http1, |web| web, failing);
            assert_eq!(site.call("GET", "/", &[]).status(), 500);
            site.finish(());
        }));
        let Some(output) = output else { return };
        let stderr = String::from_utf8(output.stderr).unwrap();
        assert!(stderr.contains(r#"a handler failed: "the disk\nis full""#), "{stderr}");
    }
}

#[test]
fn a_setting_that_would_serve_nobody_is_refused_by_name() {
    let (new, zero) = (web::Server::builder, Duration::ZERO);
    let web = [
        ("max_connections", new().max_connections(0)),
        ("max_streams", new().max_streams(0)),
        ("max_head_bytes", new().max_head_bytes(0)),
        ("timeout", new().timeout(zero)),
        ("head_timeout", new().head_timeout(zero)),
        ("handshake_timeout", new().handshake_timeout(zero)),
        ("body_timeout", new().body_timeout(zero)),
        ("write_timeout", new().write_timeout(zero)),
    ];
    let web = web.map(|(name, builder)| (name, builder.bind(unique_addr()).unwrap_err()));
    let bare = serve::Server::builder()
        .cap(&Cap::wait(0))
        .bind(unique_addr());
    for (name, error) in web.into_iter().chain([("Cap::wait(0)", bare.unwrap_err())]) {
        assert!(
            error.kind() == ErrorKind::InvalidInput && error.to_string().contains(name),
            "{error}"
        );
    }
}
