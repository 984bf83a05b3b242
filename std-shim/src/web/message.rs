//! The rules of RFC 9110, 9112 and 9113 that hyper and h2 leave to their caller.
//!
//! An ordinary request or response passes through here without allocating.

use std::io;
use std::net::Ipv6Addr;

use http::header::{
    CONNECTION, CONTENT_LENGTH, CONTENT_TYPE, COOKIE, EXPECT, HOST, TE, TRANSFER_ENCODING, UPGRADE,
};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, Version};

use super::Response;

/// A response that has only its status to tell.
pub(crate) fn plain_response(status: StatusCode) -> Response {
    let mut response = Response::new(format!("{status}\n").into());
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static("text/plain"));
    response
}

/// Puts a request's head in the form that a handler should see, or returns the status that rejects it.
/// `length` is that of its body, if it is known.
pub(super) fn normalize_request(
    head: &mut Parts,
    length: Option<u64>,
    head_bytes: usize,
) -> Result<(), StatusCode> {
    require(target_suits_method(head))?;
    check_host(head)?;
    if head.version == Version::HTTP_2 {
        if field_section_size(head) > head_bytes {
            return Err(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE);
        }
        require(!head.headers.values().any(is_padded))?;
        join_cookies(&mut head.headers)?;
    } else if length != Some(0) {
        check_expectations(head)?;
        check_transfer_codings(&head.headers)?;
    }
    Ok(())
}

/// As RFC 9113, section 6.5.2, counts it, with the target as one field.
fn field_section_size(head: &Parts) -> usize {
    let authority = head.uri.authority().map_or(0, |it| it.as_str().len());
    let path = head.uri.path_and_query().map_or(0, |it| it.as_str().len());
    let sizes = (head.headers.iter()).map(|(name, value)| name.as_str().len() + value.len());
    sizes.chain([authority + path]).map(|size| size + 32).sum()
}

/// RFC 9110, section 10.1.1. hyper sends `100 Continue` only if that is all that is expected.
fn check_expectations(head: &Parts) -> Result<(), StatusCode> {
    let is_other = |line: &HeaderValue| !line.as_bytes().eq_ignore_ascii_case(b"100-continue");
    match lines(&head.headers, EXPECT).any(is_other) && expects_continue(head) {
        true => Err(StatusCode::EXPECTATION_FAILED),
        false => Ok(()),
    }
}

fn require(well_formed: bool) -> Result<(), StatusCode> {
    well_formed.then_some(()).ok_or(StatusCode::BAD_REQUEST)
}

/// RFC 9112, section 3.2: only `CONNECT` takes a bare `host:port`, and only `OPTIONS` takes `*`.
fn target_suits_method(head: &Parts) -> bool {
    match (&head.method, head.uri.path()) {
        (&Method::CONNECT, _) => head.uri.scheme().is_none() && head.uri.port().is_some(),
        (method, "*") => method == Method::OPTIONS,
        (_, path) => path.starts_with('/'),
    }
}

/// RFC 9112, section 3.2, and RFC 9113, section 8.3.1.
fn check_host(head: &mut Parts) -> Result<(), StatusCode> {
    let mut fields = lines(&head.headers, HOST);
    let field = fields.next().map(HeaderValue::to_str).transpose();
    let field = field.map_err(|_| StatusCode::BAD_REQUEST)?;
    let target = head.uri.authority().map(|authority| authority.as_str());
    require(fields.count() == 0 && field.is_none_or(is_host_and_port))?;
    require(target.is_none_or(|target| is_host_and_port(target) && !target.starts_with(':')))?;

    match (head.version, target, field) {
        (Version::HTTP_11, _, None) | (Version::HTTP_2, None, None | Some("")) => require(false),
        (Version::HTTP_2, Some(target), Some(field)) => {
            let is_secure = head.uri.scheme_str() == Some("https");
            let default_port = if is_secure { ":443" } else { ":80" };
            let [target, field] =
                [target, field].map(|host| host.strip_suffix(default_port).unwrap_or(host));
            require(target.eq_ignore_ascii_case(field))
        }
        // In HTTP/1 the target wins, so the handler must not see a `Host` that disagrees with it.
        (_, Some(target), Some(field)) if target != field => {
            let target = HeaderValue::from_str(target).map_err(|_| StatusCode::BAD_REQUEST)?;
            head.headers.insert(HOST, target);
            Ok(())
        }
        _ => Ok(()),
    }
}

/// `host [":" port]` of RFC 3986. `http::uri::Authority` would allocate, and it allows user
/// information and any text as a port.
fn is_host_and_port(text: &str) -> bool {
    let host = text.trim_end_matches(|it: char| it.is_ascii_digit());
    let host = host.strip_suffix(':').unwrap_or(text);
    match host.strip_prefix('[').and_then(|it| it.strip_suffix(']')) {
        None => is_host_name(host),
        Some(literal) => {
            let (address, zone) = literal.split_once('%').unwrap_or((literal, ""));
            address.parse::<Ipv6Addr>().is_ok() && is_host_name(zone)
        }
    }
}

fn is_host_name(text: &str) -> bool {
    let is_code = |code: &[u8]| code.iter().all(u8::is_ascii_hexdigit);
    text.bytes().enumerate().all(|(at, byte)| match byte {
        b'a'..=b'z' | b'0'..=b'9' | b'.' | b'-' => true,
        b'%' => text.as_bytes().get(at + 1..at + 3).is_some_and(is_code),
        _ => byte.is_ascii_uppercase() || b"_~!$&'()*+,;=".contains(&byte),
    })
}

/// RFC 9112, section 6.1. hyper has checked that `chunked` comes last, and decodes only that.
fn check_transfer_codings(fields: &HeaderMap) -> Result<(), StatusCode> {
    let mut count = 0;
    for coding in list_items(fields, TRANSFER_ENCODING) {
        if !coding.eq_ignore_ascii_case(b"chunked") {
            return Err(StatusCode::NOT_IMPLEMENTED);
        }
        count += 1;
    }
    require(count <= 1)
}

/// The values of the lines with this name. A head has so few that a search costs less than a hash.
fn lines(fields: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &HeaderValue> {
    (fields.iter()).filter_map(move |(other, value)| (*other == name).then_some(value))
}

/// The members of a comma-separated list, which may span several lines of the same name.
fn list_items(fields: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &[u8]> {
    lines(fields, name)
        .flat_map(|line| line.as_bytes().split(|&byte| byte == b','))
        .map(<[u8]>::trim_ascii)
        .filter(|item| !item.is_empty())
}

/// RFC 9113, section 8.2.1, forbids white space at either end of a value.
fn is_padded(value: &HeaderValue) -> bool {
    value.as_bytes().trim_ascii().len() != value.len()
}

/// RFC 9113, section 8.2.3: clients split this field so that it compresses better.
fn join_cookies(fields: &mut HeaderMap) -> Result<(), StatusCode> {
    let pieces = fields.get_all(COOKIE);
    if pieces.iter().nth(1).is_some() {
        let is_sensitive = pieces.iter().any(HeaderValue::is_sensitive);
        let pieces: Vec<_> = pieces.iter().map(HeaderValue::as_bytes).collect();
        let joined = HeaderValue::try_from(pieces.join(&b"; "[..]));
        let mut joined = joined.map_err(|_| StatusCode::BAD_REQUEST)?;
        joined.set_sensitive(is_sensitive);
        fields.insert(COOKIE, joined);
    }
    Ok(())
}

/// Whether the client waits for `100 Continue` before it sends the body.
pub(super) fn expects_continue(head: &Parts) -> bool {
    let is_continue = |item: &[u8]| item.eq_ignore_ascii_case(b"100-continue");
    head.version > Version::HTTP_10 && list_items(&head.headers, EXPECT).any(is_continue)
}

/// The value of `Content-Length`, if there is one. Fails unless all its lines give the same number.
pub(super) fn content_length(fields: &HeaderMap) -> io::Result<Option<u64>> {
    let mut lines = lines(fields, CONTENT_LENGTH);
    let Some(first) = lines.next() else {
        return Ok(None);
    };
    let digits = first.to_str().ok();
    let digits = digits.filter(|text| !text.starts_with('+') && lines.all(|line| line == first));
    let length = digits.and_then(|digits| digits.parse().ok());
    length.map(Some).ok_or_else(|| {
        let cause = format!("a Content-Length of {first:?} is not one whole number");
        io::Error::new(io::ErrorKind::InvalidInput, cause)
    })
}

pub(super) fn is_event_stream(fields: &HeaderMap) -> bool {
    let media_type = fields
        .get(CONTENT_TYPE)
        .and_then(|value| value.to_str().ok()?.split(';').next());
    media_type.is_some_and(|name| name.trim().eq_ignore_ascii_case("text/event-stream"))
}

pub(super) fn allows_body(status: StatusCode) -> bool {
    !matches!(status.as_u16(), 204 | 205 | 304)
}

/// Corrects whatever in a whole response would break the framing of the connection.
pub(super) fn normalize_response(response: &mut Response, is_head: bool) {
    let status = response.status();
    // The length is taken from the body, except where it describes a body that is not being sent.
    let keeps_length = match status {
        StatusCode::NO_CONTENT | StatusCode::RESET_CONTENT => false,
        StatusCode::NOT_MODIFIED => true,
        _ => is_head && response.body().is_empty(),
    };
    let is_wrong = |it: &&_| *it == TRANSFER_ENCODING || (*it == CONTENT_LENGTH && !keeps_length);
    while let Some(name) = response.headers().keys().find(is_wrong).cloned() {
        response.headers_mut().remove(name);
    }
    if !allows_body(status) {
        response.body_mut().clear();
    }
}

/// RFC 9113, section 8.2: removes the fields that concern an HTTP/1 connection, and trims the rest.
pub(super) fn adapt_fields_to_http2(fields: &mut HeaderMap) {
    const HTTP1_ONLY: [HeaderName; 6] = [
        CONNECTION,
        TE,
        TRANSFER_ENCODING,
        UPGRADE,
        HeaderName::from_static("keep-alive"),
        HeaderName::from_static("proxy-connection"),
    ];
    let named: Vec<_> = list_items(fields, CONNECTION)
        .flat_map(HeaderName::from_bytes)
        .collect();
    for name in named.into_iter().chain(HTTP1_ONLY) {
        fields.remove(name);
    }
    for value in fields.values_mut().filter(|value| is_padded(value)) {
        if let Ok(mut trimmed) = HeaderValue::from_bytes(value.as_bytes().trim_ascii()) {
            trimmed.set_sensitive(value.is_sensitive());
            *value = trimmed;
        }
    }
}

pub(super) fn ask_to_close(fields: &mut HeaderMap) {
    fields.insert(CONNECTION, HeaderValue::from_static("close"));
}

pub(super) fn asks_to_close(fields: &HeaderMap) -> bool {
    list_items(fields, CONNECTION).any(|option| option.eq_ignore_ascii_case(b"close"))
}
