//! From source to machine code: the compiler's settings, and the names that reports use for the code.

mod function;

use crate::syntax::{self, Error, Expr};
use crate::task::built_in;
use cranelift_codegen::ir::{AbiParam, Signature, types::I64};
use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::{FuncId, Module};
use sapwood::vm;
use std::sync::Mutex;

const MAX_PARAMETERS: usize = 255;

const SETTINGS: &[(&str, &str)] = &[
    ("opt_level", "speed"),
    // There are no unwind tables, so dumps follow these.
    ("preserve_frame_pointers", "true"),
    // A large frame touches each of its pages in turn. Otherwise it could jump over the stack's guard.
    ("enable_probestack", "true"),
    ("probestack_strategy", "inline"),
];

/// Whether generated code gives way when it is asked to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Safepoints {
    /// As any real program needs.
    On,
    /// To measure their cost. A busy task then holds up every collection.
    Off,
}

/// A function as it is written.
struct Definition<'a> {
    name: &'a str,
    line: u32,
    parameters: &'a [Expr],
    body: &'a [Expr],
    id: FuncId,
}

struct Compiled {
    name: String,
    arity: usize,
    address: usize,
}

/// A source file as machine code.
pub struct Program {
    file: String,
    functions: Vec<Compiled>,
    /// In bytes. The depth is checked before a call, so it must leave room for any callee.
    pub(crate) largest_frame: usize,
    names: Vec<vm::CodeName>,
    /// Owns the code. The lock only lets tasks share a `Program`.
    module: Option<Mutex<JITModule>>,
}

impl Program {
    /// Compiles `source`, which has come from `file`.
    pub fn compile(file: &str, source: &str, safepoints: Safepoints) -> Result<Program, String> {
        Program::build(file, source, safepoints)
            .map_err(|(line, why)| format!("{file}:{line}: {why}"))
    }

    fn build(file: &str, source: &str, safepoints: Safepoints) -> Result<Program, Error> {
        let builder = JITBuilder::with_flags(SETTINGS, cranelift_module::default_libcall_names());
        let mut module = JITModule::new(builder.expect("Cranelift supports this processor"));
        let (forms, mut definitions) = (syntax::parse(source)?, Vec::<Definition<'_>>::new());
        for form in &forms {
            let (name, parameters, body) = match form.list()? {
                [head, name, parameters, body @ ..] if head.name()? == "fn" => {
                    (name.name()?, parameters.list()?, body)
                }
                _ => return form.error("a function belongs here"),
            };
            let is_built_in =
                built_in(name).is_some() || syntax::FORMS.split(' ').any(|it| it == name);
            if is_built_in || definitions.iter().any(|other| other.name == name) {
                return form.error(format!("`{name}` is defined already"));
            } else if parameters.len() > MAX_PARAMETERS {
                return form.error(format!(
                    "a function may have at most {MAX_PARAMETERS} parameters"
                ));
            }
            let id = module.declare_anonymous_function(&signature(&module, parameters.len()));
            definitions.push(Definition {
                name,
                line: form.line,
                parameters,
                body,
                id: id.expect("it is new"),
            });
        }

        // For each function, the offsets of all its code and of that of each line.
        let (mut ranges, mut largest_frame) = (Vec::new(), 0);
        for (definition, form) in definitions.iter().zip(&forms) {
            let mut context = module.make_context();
            function::translate(
                &mut context.func,
                &mut module,
                &definitions,
                definition,
                safepoints,
            )?;
            module
                .define_function(definition.id, &mut context)
                .or_else(|error| form.error(error.to_string()))?;
            let code = &context.compiled_code().expect("it is defined").buffer;
            largest_frame = largest_frame.max(
                code.frame_layout()
                    .map_or(0, |it| it.frame_to_fp_offset as usize),
            );
            ranges.push((definition, 0..code.total_size(), form.line));
            let lines = code
                .get_srclocs_sorted()
                .iter()
                .filter(|it| !it.loc.is_default());
            ranges.extend(lines.map(|it| (definition, it.start..it.end, it.loc.bits())));
        }
        module
            .finalize_definitions()
            .expect("every function is defined");

        let address = |it: &Definition<'_>| module.get_finalized_function(it.id) as usize;
        let names = ranges.into_iter().map(|(definition, offsets, line)| {
            let code = address(definition) + offsets.start as usize
                ..address(definition) + offsets.end as usize;
            // SAFETY: the settings keep frame pointers.
            unsafe { vm::name_code(code, &format!("{} at {file}:{line}", definition.name)) }
        });
        let functions = definitions.iter().map(|it| Compiled {
            name: it.name.into(),
            arity: it.parameters.len(),
            address: address(it),
        });
        Ok(Program {
            file: file.into(),
            functions: functions.collect(),
            largest_frame,
            names: names.collect(),
            module: Some(Mutex::new(module)),
        })
    }

    /// The address of a function with which a task can begin.
    pub(crate) fn entry(&self, name: &str) -> Result<usize, String> {
        let found = self
            .functions
            .iter()
            .find(|it| it.name == name && it.arity == 1);
        found
            .map(|it| it.address)
            .ok_or(format!("no function `{name}` takes one argument"))
    }

    /// The name and the address of the function whose number generated code has passed.
    pub(crate) fn function(&self, number: i64) -> (&str, usize) {
        let function = &self.functions[number as usize];
        (&function.name, function.address)
    }

    pub(crate) fn place(&self, line: i64) -> String {
        format!("{}:{line}", self.file)
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        self.names.clear();
        if let Some(Ok(module)) = self.module.take().map(Mutex::into_inner) {
            // SAFETY: the code runs only in `run`, which borrows the program until every task has ended.
            unsafe { module.free_memory() };
        }
    }
}

/// Every function, built in or not, takes the `Task` first and returns an `Outcome`.
fn signature(module: &JITModule, arity: usize) -> Signature {
    let mut signature = module.make_signature();
    signature.params = vec![AbiParam::new(I64); 1 + arity];
    signature.returns = vec![AbiParam::new(I64); 2];
    signature
}
