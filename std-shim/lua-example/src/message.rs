//! Values on their way from one Lua state to another.

use crate::net::Server;
use crate::tasks::Channel;
use mlua::{Error, FromLua, Function, IntoLua, Lua, Result, Value};

/// A copy of a Lua value that belongs to no state.
#[derive(Clone)]
pub enum Message {
    Nil,
    Boolean(bool),
    Integer(i64),
    Number(f64),
    String(Vec<u8>),
    Channel(Channel),
    Server(Server),
}

impl FromLua for Message {
    fn from_lua(value: Value, _: &Lua) -> Result<Self> {
        Ok(match value {
            Value::Nil => Self::Nil,
            Value::Boolean(value) => Self::Boolean(value),
            Value::Integer(value) => Self::Integer(value),
            Value::Number(value) => Self::Number(value),
            Value::String(value) => Self::String(value.as_bytes().to_vec()),
            Value::UserData(data) if data.is::<Channel>() => {
                Self::Channel(data.borrow::<Channel>()?.clone())
            }
            Value::UserData(data) if data.is::<Server>() => {
                Self::Server(data.borrow::<Server>()?.clone())
            }
            other => {
                let kind = other.type_name();
                return Err(Error::runtime(format!(
                    "a {kind} cannot be passed between tasks"
                )));
            }
        })
    }
}

impl IntoLua for Message {
    fn into_lua(self, lua: &Lua) -> Result<Value> {
        match self {
            Self::Nil => Ok(Value::Nil),
            Self::Boolean(value) => value.into_lua(lua),
            Self::Integer(value) => value.into_lua(lua),
            Self::Number(value) => value.into_lua(lua),
            Self::String(value) => lua.create_string(value).map(Value::String),
            Self::Channel(value) => value.into_lua(lua),
            Self::Server(value) => value.into_lua(lua),
        }
    }
}

/// A Lua function as bytecode, which any state can load.
pub struct Code(Vec<u8>);

impl Code {
    pub fn load(&self, lua: &Lua) -> Result<Function> {
        lua.load(&self.0).into_function()
    }
}

impl FromLua for Code {
    fn from_lua(value: Value, lua: &Lua) -> Result<Self> {
        let function = Function::from_lua(value, lua)?;
        let info = function.info();
        // The table of globals is the one upvalue that loading restores.
        if info.what == "C" || info.num_upvalues > u8::from(function.environment().is_some()) {
            return Err(Error::runtime(
                "a task must be a Lua function that uses no outer locals: pass them as arguments",
            ));
        }
        Ok(Self(function.dump(false)))
    }
}
