//! Folds pass-through args into the values that localkube derives other things from.

use crate::config::{FromValue, Process, Value};
use crate::diagnostic::Diagnostic;
use crate::origin::Sourced;

pub struct Overrides<'a> {
    pub problems: &'a mut Vec<Diagnostic>,
}

impl Overrides<'_> {
    /// The user's `flag`, read as the type of the setting that it stands for.
    pub fn get<T: FromValue>(&mut self, process: &Process, flag: &str) -> Option<Sourced<T>> {
        let Sourced { value: arg, origin } = process.args.get(flag)?;
        match T::from_value(&Value::String(arg.0.join(",")), origin) {
            Ok(value) => Some(Sourced::new(value, origin)),
            Err(reason) => {
                self.problems
                    .push(Diagnostic::error(format!("invalid value for `{flag}`")).at(origin, reason));
                None
            }
        }
    }

    pub fn apply<T: FromValue + PartialEq>(
        &mut self,
        process: &Process,
        flag: &str,
        setting: Sourced<T>,
    ) -> Sourced<T> {
        match self.get(process, flag) {
            Some(arg) => self.replace(setting, arg),
            None => setting,
        }
    }

    pub fn replace<T: PartialEq>(&mut self, setting: Sourced<T>, arg: Sourced<T>) -> Sourced<T> {
        if !setting.is_default() && setting.value != arg.value {
            self.problems.push(
                Diagnostic::warning("a setting is overridden by a pass-through arg")
                    .at(&setting.origin, "this has no effect")
                    .at(&arg.origin, "this is used"),
            );
        }
        arg
    }
}
