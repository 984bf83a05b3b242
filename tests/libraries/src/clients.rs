//! Blocking clients, against the real servers that `.ci/libraries` starts.

use crate::as_on_threads;
use sapwood::{Runtime, deadline, intercept, thread};
use std::ffi::{CStr, CString, c_char, c_int, c_long, c_void};
use std::time::Duration;

const HOUR: u64 = 3_600_000;

fn setting(name: &str) -> String {
    std::env::var(name).expect("`.ci/libraries` starts the servers")
}

/// `call` has its server wait for so many milliseconds, and gives the answer.
fn check(call: fn(u64) -> Result<String, String>, answer: &str) {
    assert!(
        as_on_threads(16, |_| call(20))
            .iter()
            .all(|got| got.as_deref() == Ok(answer))
    );

    // With one thread and no spare, a call that did not park would stop the rest for an hour.
    Runtime::builder().workers(1).build().unwrap().run(|| {
        let waiting = [(); 16].map(|()| thread::spawn(move || intercept(|| call(HOUR))));
        assert_eq!(intercept(|| call(20)).as_deref(), Ok(answer));
        for task in waiting {
            assert!(!task.is_finished());
            task.cancel();
            task.join().unwrap().unwrap_err();
        }
    });

    for backend in [sapwood::Backend::Green, sapwood::Backend::Threads] {
        Runtime::builder()
            .backend(backend)
            .build()
            .unwrap()
            .run(|| {
                let limit = Duration::from_millis(100);
                println!(
                    "{}",
                    deadline::within(limit, || intercept(|| call(HOUR))).unwrap_err()
                );
                deadline::within(limit, || {
                    sapwood::blocking(move || intercept(|| call(HOUR)))
                })
                .unwrap_err();
            });
    }
}

#[link(name = "curl")]
unsafe extern "C" {
    fn curl_global_init(flags: c_long) -> c_int;
    fn curl_easy_init() -> *mut c_void;
    fn curl_easy_setopt(handle: *mut c_void, option: c_int, ...) -> c_int;
    fn curl_easy_perform(handle: *mut c_void) -> c_int;
    fn curl_easy_strerror(code: c_int) -> *const c_char;
    fn curl_easy_cleanup(handle: *mut c_void);
}

#[link(name = "pq")]
unsafe extern "C" {
    fn PQconnectdb(settings: *const c_char) -> *mut c_void;
    fn PQexec(connection: *mut c_void, query: *const c_char) -> *mut c_void;
    fn PQntuples(result: *mut c_void) -> c_int;
    fn PQgetvalue(result: *mut c_void, row: c_int, column: c_int) -> *const c_char;
    fn PQerrorMessage(connection: *mut c_void) -> *const c_char;
    fn PQclear(result: *mut c_void);
    fn PQfinish(connection: *mut c_void);
}

/// # Safety
///
/// It is a C string.
unsafe fn text(start: *const c_char) -> String {
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(start) }.to_string_lossy().into()
}

#[test]
fn libcurl_with_tls() {
    const URL: c_int = 10_002;
    const WRITE_DATA: c_int = 10_001;
    const WRITE_FUNCTION: c_int = 20_011;
    const CA_FILE: c_int = 10_065;
    const PROXY: c_int = 10_004;
    const NO_SIGNAL: c_int = 99;
    unsafe extern "C" fn append(
        bytes: *const u8,
        _: usize,
        count: usize,
        body: *mut Vec<u8>,
    ) -> usize {
        // SAFETY: libcurl gives so many bytes, and the pointer that it was given.
        unsafe { (*body).extend(std::slice::from_raw_parts(bytes, count)) };
        count
    }
    let get = |millis| {
        let url = CString::new(format!(
            "https://localhost:{}/sleep?ms={millis}",
            setting("HTTPS_PORT")
        ))
        .unwrap();
        let (authority, mut body) = (
            CString::new(setting("CERTIFICATE")).unwrap(),
            Vec::<u8>::new(),
        );
        // SAFETY: each option is given its documented type, which outlives the handle.
        unsafe {
            let handle = curl_easy_init();
            for (option, value) in [(URL, &*url), (CA_FILE, &authority), (PROXY, c"")] {
                curl_easy_setopt(handle, option, value.as_ptr());
            }
            curl_easy_setopt(handle, NO_SIGNAL, 1 as c_long);
            curl_easy_setopt(handle, WRITE_FUNCTION, append as *const ());
            curl_easy_setopt(handle, WRITE_DATA, &raw mut body);
            let code = curl_easy_perform(handle);
            curl_easy_cleanup(handle);
            match code {
                0 => Ok(String::from_utf8(body).unwrap()),
                _ => Err(text(curl_easy_strerror(code))),
            }
        }
    };
    // SAFETY: nothing else uses libcurl.
    unsafe { curl_global_init(3) };
    check(get, "slept 20 ms");
}

#[test]
fn libpq() {
    let query = |millis| {
        let settings = format!(
            "host=localhost port={} user=postgres",
            setting("POSTGRES_PORT")
        );
        let query = format!("select 6 * 7 from pg_sleep({millis} / 1000.0)");
        let [settings, query] = [settings, query].map(|text| CString::new(text).unwrap());
        // SAFETY: these are the documented calls, which allow a result that is null.
        unsafe {
            let connection = PQconnectdb(settings.as_ptr());
            let result = PQexec(connection, query.as_ptr());
            let answer = match PQntuples(result) {
                1 => Ok(text(PQgetvalue(result, 0, 0))),
                _ => Err(text(PQerrorMessage(connection))),
            };
            PQclear(result);
            PQfinish(connection);
            answer
        }
    };
    check(query, "42");
}

#[test]
fn ureq() {
    let get = |millis| {
        let agent = ureq::Agent::config_builder()
            .proxy(None)
            .build()
            .new_agent();
        let url = format!(
            "http://localhost:{}/sleep?ms={millis}",
            setting("HTTP_PORT")
        );
        let body = agent
            .get(url)
            .call()
            .and_then(|mut response| response.body_mut().read_to_string());
        body.map_err(|error| error.to_string())
    };
    check(get, "slept 20 ms");
}

#[test]
fn redis() {
    let pop = |millis: u64| {
        let client =
            redis::Client::open(format!("redis://127.0.0.1:{}", setting("REDIS_PORT"))).unwrap();
        let mut command = redis::cmd("BLPOP");
        command.arg("nothing").arg(millis as f64 / 1000.0);
        let popped = client
            .get_connection()
            .and_then(|mut connection| command.query::<redis::Value>(&mut connection));
        popped
            .map(|value| format!("{value:?}"))
            .map_err(|error| error.to_string())
    };
    check(pop, "nil");
}
