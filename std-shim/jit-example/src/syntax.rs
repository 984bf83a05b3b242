//! Twig's source is lists in parentheses, and `;` begins a comment. Every value is a 64-bit integer.
//!
//! | Form | Meaning |
//! |---|---|
//! | `(fn name (parameter ...) body ...)` | A function, whose value is that of its last expression |
//! | `(let name value)` | Defines a variable, or assigns to it |
//! | `(if test then else)`, `(while test body ...)`, `(do body ...)` | Zero is false |
//! | `(+ a b)`, and likewise `-`, `*`, `<` and `=` | Arithmetic wraps |
//! | `(spawn function argument)` | Starts a task |
//! | `(channel capacity)`, `(send channel value)`, `(recv channel)`, `(sleep milliseconds)` | Waits |
//! | `(new length)`, `(get array index)`, `(set array index value)` | The heap |
//! | `(reserve bytes)` | Enlarges the function's frame, as a local array would |

/// An expression, and the line on which it begins.
pub struct Expr {
    pub line: u32,
    pub kind: Kind,
}

pub enum Kind {
    Number(i64),
    Name(String),
    List(Vec<Expr>),
}

/// A line, and what is wrong on it.
pub type Error = (u32, String);

/// The words that the compiler gives a meaning.
pub const FORMS: &str = "fn let if while do spawn reserve + - * < =";

/// The compiler recurses once for each level.
const MAX_NESTING: usize = 100;

impl Expr {
    pub fn error<T>(&self, why: impl Into<String>) -> Result<T, Error> {
        Err((self.line, why.into()))
    }

    pub fn name(&self) -> Result<&str, Error> {
        match &self.kind {
            Kind::Name(name) => Ok(name),
            _ => self.error("a name belongs here"),
        }
    }

    pub fn list(&self) -> Result<&[Expr], Error> {
        match &self.kind {
            Kind::List(items) => Ok(items),
            _ => self.error("a list belongs here"),
        }
    }

    /// Whether `word` stands anywhere in this.
    pub fn mentions(&self, word: &str) -> bool {
        self.name() == Ok(word)
            || self
                .list()
                .is_ok_and(|all| all.iter().any(|it| it.mentions(word)))
    }

    /// How many expressions this is made of.
    pub fn size(&self) -> usize {
        1 + self
            .list()
            .map_or(0, |items| items.iter().map(Expr::size).sum())
    }
}

pub fn parse(source: &str) -> Result<Vec<Expr>, Error> {
    // The list that is being read, and those around it, each with the line where the next began.
    let (mut items, mut open) = (Vec::new(), Vec::new());
    for (line, text) in (1..).zip(source.lines()) {
        let code = text.split(';').next().unwrap_or_default();
        for word in code
            .replace('(', " ( ")
            .replace(')', " ) ")
            .split_whitespace()
        {
            let (line, kind) = match word {
                "(" if open.len() == MAX_NESTING => {
                    return Err((line, "this nests too deeply".into()));
                }
                "(" => {
                    open.push((line, std::mem::take(&mut items)));
                    continue;
                }
                ")" => {
                    let (line, outer) =
                        open.pop().ok_or((line, "this `)` closes nothing".into()))?;
                    (line, Kind::List(std::mem::replace(&mut items, outer)))
                }
                _ => (
                    line,
                    word.parse()
                        .map_or_else(|_| Kind::Name(word.into()), Kind::Number),
                ),
            };
            items.push(Expr { line, kind });
        }
    }
    match open.pop() {
        Some((line, _)) => Err((line, "this `(` is never closed".into())),
        None => Ok(items),
    }
}
