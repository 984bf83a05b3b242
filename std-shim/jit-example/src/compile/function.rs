//! One function in Cranelift's terms.
//!
//! A task must not run for long without a safepoint, nor call without a look at its stack. Both are
//! placed as sparsely as that allows. A path through a function gets them before its first call, so
//! one that calls nothing pays nothing. A loop gets a safepoint on its way back.

use super::{Definition, Safepoints, signature};
use crate::syntax::{Error, Expr, Kind};
use crate::task::{Task, built_in};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I32, I64};
use cranelift_codegen::ir::{Block, Function, Inst, InstBuilder, MemFlagsData, SourceLoc, Value};
use cranelift_codegen::ir::{StackSlotData, StackSlotKind};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext, Variable};
use cranelift_jit::JITModule;
use cranelift_module::Module;
use std::collections::HashMap;
use std::mem::offset_of;

/// A small loop is unrolled to about so many expressions, which then share one safepoint.
const UNROLLED_SIZE: usize = 200;
const MAX_RESERVED: i64 = 1 << 28;

struct Translator<'a> {
    code: FunctionBuilder<'a>,
    module: &'a mut JITModule,
    functions: &'a [Definition<'a>],
    safepoints: Safepoints,
    variables: HashMap<&'a str, Variable>,
    task: Value,
    /// Returns an error to the caller.
    fail: Block,
    /// Whether every way here has passed the checks that come before a call.
    may_call: bool,
}

pub(super) fn translate(
    function: &mut Function,
    module: &mut JITModule,
    functions: &[Definition<'_>],
    definition: &Definition<'_>,
    safepoints: Safepoints,
) -> Result<(), Error> {
    function.signature = signature(module, definition.parameters.len());
    let mut context = FunctionBuilderContext::new();
    let mut code = FunctionBuilder::new(function, &mut context);
    let (entry, fail) = (code.create_block(), code.create_block());
    code.append_block_params_for_function_params(entry);
    code.switch_to_block(entry);
    code.set_cold_block(fail);
    // Cranelift counts lines from the first that it is given, and none may come before that.
    code.set_srcloc(SourceLoc::new(definition.line));
    let arguments = code.block_params(entry).to_vec();
    let mut own = Translator {
        code,
        module,
        functions,
        safepoints,
        variables: HashMap::new(),
        task: arguments[0],
        fail,
        may_call: false,
    };
    for (parameter, &argument) in definition.parameters.iter().zip(&arguments[1..]) {
        own.assign(parameter.name()?, argument);
    }
    let outcome = [own.sequence(definition.body)?, own.number(0)];
    own.code.ins().return_(&outcome);
    own.code.switch_to_block(fail);
    let outcome = [own.number(0), own.number(1)];
    own.code.ins().return_(&outcome);
    own.code.seal_all_blocks();
    own.code.finalize(own.module.target_config());
    Ok(())
}

impl<'a> Translator<'a> {
    /// `if (*task.flag != 0) safepoint(task);`
    fn safepoint(&mut self) {
        if self.safepoints == Safepoints::On {
            let flag = self.field(offset_of!(Task<'_, '_>, flag));
            // An ordinary load could be moved out of a loop.
            let is_raised = self
                .code
                .ins()
                .atomic_load(I32, MemFlagsData::trusted(), flag);
            self.call_if(is_raised, Task::safepoint as _, &[]);
        }
    }

    /// `if (stack pointer < task.stack_limit) too_deep(task, line);`
    fn check_depth(&mut self, line: u32) {
        let limit = self.field(offset_of!(Task<'_, '_>, stack_limit));
        let here = self.code.ins().get_stack_pointer(I64);
        let is_deep = self.code.ins().icmp(IntCC::UnsignedLessThan, here, limit);
        let line = self.number(line.into());
        self.call_if(is_deep, Task::too_deep as _, &[line]);
    }

    /// A field of the `Task`. It never changes, so a loop loads it only once.
    fn field(&mut self, offset: usize) -> Value {
        let constant = MemFlagsData::trusted().with_readonly().with_can_move();
        self.code
            .ins()
            .load(I64, constant, self.task, offset as i32)
    }

    /// The call is put out of line, so that the usual path takes no branch.
    fn call_if(&mut self, condition: Value, address: *const (), arguments: &[Value]) {
        let (rare, next) = (self.code.create_block(), self.code.create_block());
        self.code.set_cold_block(rare);
        self.code.ins().brif(condition, rare, &[], next, &[]);
        self.code.switch_to_block(rare);
        self.call_built_in(address, arguments);
        if let Some(returned) = self.code.current_block() {
            self.code.set_cold_block(returned);
        }
        self.code.ins().jump(next, &[]);
        self.code.switch_to_block(next);
    }

    fn call_built_in(&mut self, address: *const (), arguments: &[Value]) -> Value {
        let signature = self
            .code
            .import_signature(signature(self.module, arguments.len()));
        let address = self.number(address as i64);
        let call =
            self.code
                .ins()
                .call_indirect(signature, address, &[&[self.task], arguments].concat());
        self.value_of(call)
    }

    /// Passes an error on.
    fn value_of(&mut self, call: Inst) -> Value {
        let (outcome, next) = (
            self.code.inst_results(call).to_vec(),
            self.code.create_block(),
        );
        self.code.ins().brif(outcome[1], self.fail, &[], next, &[]);
        self.code.switch_to_block(next);
        outcome[0]
    }

    fn number(&mut self, number: i64) -> Value {
        self.code.ins().iconst(I64, number)
    }

    fn assign(&mut self, name: &'a str, value: Value) {
        let variable = self
            .variables
            .entry(name)
            .or_insert_with(|| self.code.declare_var(I64));
        self.code.def_var(*variable, value);
    }

    fn sequence(&mut self, body: &'a [Expr]) -> Result<Value, Error> {
        body.iter()
            .try_fold(self.number(0), |_, next| self.expression(next))
    }

    fn expression(&mut self, expr: &'a Expr) -> Result<Value, Error> {
        let (head, rest) = match &expr.kind {
            Kind::Number(number) => return Ok(self.number(*number)),
            Kind::Name(name) => match self.variables.get(&**name) {
                Some(&variable) => return Ok(self.code.use_var(variable)),
                None => return expr.error(format!("`{name}` is not a variable")),
            },
            Kind::List(items) => items
                .split_first()
                .map_or_else(|| expr.error("this list is empty"), Ok)?,
        };
        match (head.name()?, rest) {
            ("do", body) => self.sequence(body),
            ("if", [test, then, otherwise]) => self.choose(test, [then, otherwise]),
            ("while", [test, body @ ..]) => self.repeat(expr, test, body),
            ("let", [name, value]) => {
                let value = self.expression(value)?;
                self.assign(name.name()?, value);
                Ok(value)
            }
            (
                "reserve",
                &[
                    Expr {
                        kind: Kind::Number(bytes @ 1..=MAX_RESERVED),
                        ..
                    },
                ],
            ) => {
                if self.code.func.fixed_stack_size() + bytes as u32 > MAX_RESERVED as u32 {
                    return expr.error(format!(
                        "a function may reserve at most {MAX_RESERVED} bytes"
                    ));
                }
                self.code.create_sized_stack_slot(StackSlotData::new(
                    StackSlotKind::ExplicitSlot,
                    bytes as u32,
                    3,
                ));
                Ok(self.number(0))
            }
            ("spawn", [function, argument]) => {
                let number = self.find(function, function.name()?, 1)?;
                let arguments = [
                    self.number(number as i64),
                    self.number(expr.line.into()),
                    self.expression(argument)?,
                ];
                self.before_call(expr.line);
                Ok(self.call_built_in(Task::spawn as _, &arguments))
            }
            (name, arguments) => {
                let arguments = arguments
                    .iter()
                    .map(|it| self.expression(it))
                    .collect::<Result<Vec<_>, _>>()?;
                self.apply(expr, name, &arguments)
            }
        }
    }

    fn apply(&mut self, expr: &Expr, name: &str, arguments: &[Value]) -> Result<Value, Error> {
        let mut compare = |how, a, b| {
            let holds = self.code.ins().icmp(how, a, b);
            self.code.ins().uextend(I64, holds)
        };
        Ok(match (name, arguments) {
            ("<", &[a, b]) => compare(IntCC::SignedLessThan, a, b),
            ("=", &[a, b]) => compare(IntCC::Equal, a, b),
            ("+", &[a, b]) => self.code.ins().iadd(a, b),
            ("-", &[a, b]) => self.code.ins().isub(a, b),
            ("*", &[a, b]) => self.code.ins().imul(a, b),
            _ => {
                self.before_call(expr.line);
                if let Some((address, _)) = built_in(name).filter(|it| it.1 == arguments.len()) {
                    return Ok(self.call_built_in(address, arguments));
                }
                let id = self.functions[self.find(expr, name, arguments.len())?].id;
                let callee = self.module.declare_func_in_func(id, self.code.func);
                let call = self
                    .code
                    .ins()
                    .call(callee, &[&[self.task], arguments].concat());
                self.value_of(call)
            }
        })
    }

    fn find(&self, at: &Expr, name: &str, arity: usize) -> Result<usize, Error> {
        let found = self
            .functions
            .iter()
            .position(|it| it.name == name && it.parameters.len() == arity);
        found.map_or_else(
            || at.error(format!("no function `{name}` takes {arity} arguments")),
            Ok,
        )
    }

    fn before_call(&mut self, line: u32) {
        self.code.set_srcloc(SourceLoc::new(line));
        if !std::mem::replace(&mut self.may_call, true) {
            self.check_depth(line);
            self.safepoint();
        }
    }

    fn choose(&mut self, test: &'a Expr, arms: [&'a Expr; 2]) -> Result<Value, Error> {
        let [then, otherwise, next] = [(); 3].map(|()| self.code.create_block());
        let test = self.expression(test)?;
        self.code.ins().brif(test, then, &[], otherwise, &[]);
        let may_call = self.may_call;
        for (block, arm) in [then, otherwise].into_iter().zip(arms) {
            self.code.switch_to_block(block);
            let value = self.expression(arm)?;
            self.code.ins().jump(next, &[value.into()]);
            self.may_call = may_call;
        }
        self.code.switch_to_block(next);
        Ok(self.code.append_block_param(next, I64))
    }

    fn repeat(&mut self, whole: &Expr, test: &'a Expr, body: &'a [Expr]) -> Result<Value, Error> {
        let [top, end] = [(); 2].map(|()| self.code.create_block());
        let may_call = self.may_call;
        self.code.ins().jump(top, &[]);
        self.code.switch_to_block(top);
        // Copies of these would multiply.
        let is_plain = |it: &Expr| !it.mentions("while") && !it.mentions("reserve");
        let is_unrolled = is_plain(test) && body.iter().all(is_plain);
        let copies = if is_unrolled {
            UNROLLED_SIZE / whole.size()
        } else {
            1
        };
        for _ in 0..copies.max(1) {
            let (test, turn) = (self.expression(test)?, self.code.create_block());
            self.code.ins().brif(test, turn, &[], end, &[]);
            self.code.switch_to_block(turn);
            self.sequence(body)?;
        }
        self.code.set_srcloc(SourceLoc::new(whole.line));
        self.safepoint();
        self.code.ins().jump(top, &[]);
        self.code.switch_to_block(end);
        self.may_call = may_call;
        Ok(self.number(0))
    }
}
