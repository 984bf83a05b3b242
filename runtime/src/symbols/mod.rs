//! What the code at an address is called, by its debug information or by the VM that generated it.

pub(crate) mod call_site;
pub(crate) mod generated;

use std::fmt::{self, Write};

/// One of the functions at an address. There are several if some were inlined.
pub(crate) struct Symbol {
    /// Without a name, the file and the offset in it.
    pub(crate) function: String,
    /// The file, the line and the column.
    pub(crate) place: Option<String>,
}

/// The functions that made the call that returns to `address`, innermost first. There is at least one.
///
/// It takes time and a large stack. Never inlined, since it uses thread-locals and the caller may migrate.
#[inline(never)]
pub(crate) fn of_call(address: usize) -> Vec<Symbol> {
    let without_place = |function| Symbol {
        function,
        place: None,
    };
    if let Some(name) = generated::name_of_call(address) {
        return vec![without_place(name)];
    }
    let mut symbols = Vec::new();
    backtrace::resolve(address as _, |found| {
        let column = found.colno().map(|it| format!(":{it}")).unwrap_or_default();
        let place = found.filename().zip(found.lineno());
        symbols.extend(found.name().map(|name| Symbol {
            function: format!("{name:#}"),
            place: place.map(|(file, line)| format!("{}:{line}{column}", file.display())),
        }));
    });
    if symbols.is_empty() {
        symbols.push(without_place(offset_of_call(address)));
    }
    symbols
}

/// The file and the offset in it, as `addr2line` takes them, of the call that returns to `address`.
fn offset_of_call(address: usize) -> String {
    // The last byte of the call, since the next may belong to another line.
    let call = address.wrapping_sub(1);
    match crate::sys::object_at(call) {
        Some((file, offset)) => format!("{file}+{offset:#x}"),
        None => format!("{call:#x}"),
    }
}

/// A VM's text with its control characters escaped, so that it cannot forge a line of a report.
pub(crate) struct OneLine<'a>(pub(crate) &'a str);

impl fmt::Display for OneLine<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|it| match it.is_control() {
            true => write!(f, "{}", it.escape_debug()),
            false => f.write_char(it),
        })
    }
}
