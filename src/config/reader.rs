//! Reads typed settings out of layered fragments. Asking for a key is what makes it valid, so there is
//! no separate list of keys, and reading goes on after a problem so that all are reported together.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::str::FromStr;

use super::fragment::Fragment;
use super::merged::Merged;
use super::unknown::KeyLedger;
use super::value::{Entry, FromValue, Value};
use crate::diagnostic::Diagnostic;
use crate::origin::Sourced;

/// What reading has turned up besides the settings themselves.
#[derive(Default)]
pub struct Findings {
    pub problems: Vec<Diagnostic>,
    pub keys: KeyLedger,
    pub merged: Merged,
}

/// One table, as all the layers have it.
pub struct Table<'a, 'f> {
    /// Dotted; empty for the top level.
    path: String,
    /// Those that nobody has asked for yet, lowest layer first.
    unread: Vec<&'a Entry>,
    findings: &'f mut Findings,
}

impl<'a, 'f> Table<'a, 'f> {
    pub fn read<T>(
        layers: &'a [Fragment],
        findings: &'f mut Findings,
        read: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let unread = layers.iter().flat_map(|layer| &layer.entries).collect();
        Self { path: String::new(), unread, findings }.finish(read)
    }

    fn finish<T>(mut self, read: impl FnOnce(&mut Self) -> T) -> T {
        let result = read(&mut self);
        for entry in self.unread {
            self.findings.keys.unknown(&self.path, entry);
        }
        result
    }

    /// The value from the highest layer. A bad value is reported even where a later layer replaces it.
    pub fn get<T: FromValue>(&mut self, key: &'static str) -> Option<Sourced<T>> {
        self.findings.keys.valid(&self.path, key);
        self.take(key).into_iter().fold(None, |lower, entry| self.convert(key, entry).or(lower))
    }

    pub fn table<T>(&mut self, key: &'static str, read: impl FnOnce(&mut Table<'a, '_>) -> T) -> T {
        self.findings.keys.valid(&self.path, key);
        self.open(key, self.qualified(key)).finish(read)
    }

    /// A table of tables, whose names the user chooses.
    pub fn tables<K, T>(
        &mut self,
        key: &'static str,
        read: impl Fn(&mut Table<'a, '_>) -> T,
    ) -> BTreeMap<K, T>
    where
        K: FromStr<Err = String> + Ord,
    {
        self.table(key, |table| {
            let mut map = BTreeMap::new();
            while let Some(&entry) = table.unread.first() {
                let path = table.qualified(&Value::String(entry.key.clone()).to_string());
                let value = table.open(&entry.key, path).finish(&read);
                map.extend(
                    entry
                        .key
                        .parse()
                        .map_err(|reason| table.invalid_name(entry, reason))
                        .map(|name| (name, value)),
                );
            }
            map
        })
    }

    fn open(&mut self, key: &str, path: String) -> Table<'a, '_> {
        let mut unread = Vec::new();
        for entry in self.take(key) {
            match &entry.value {
                Value::Table(entries) => unread.extend(entries),
                other => self.invalid(entry, other.mismatch("a table")),
            }
        }
        Table { path, unread, findings: self.findings }
    }

    /// A table whose keys the user chooses.
    pub fn map<K, T>(&mut self, key: &'static str) -> BTreeMap<K, Sourced<T>>
    where
        K: FromStr<Err = String> + Ord + Display,
        T: FromValue,
    {
        self.table(key, |table| {
            let mut map = BTreeMap::<K, Sourced<T>>::new();
            for entry in std::mem::take(&mut table.unread) {
                let name = entry.key.parse().and_then(|name: K| match map.get(&name) {
                    Some(earlier) if earlier.origin.is_in_same_file(&entry.origin) => {
                        Err(format!("`{name}` is set twice; the other spelling is at {}", earlier.origin))
                    }
                    _ => Ok(name),
                });
                match name {
                    Ok(name) => {
                        map.extend(table.convert(&name.to_string(), entry).map(|value| (name, value)))
                    }
                    Err(reason) => table.invalid_name(entry, reason),
                }
            }
            map
        })
    }

    fn take(&mut self, key: &str) -> Vec<&'a Entry> {
        self.unread.extract_if(.., |entry| entry.key == key).collect()
    }

    fn convert<T: FromValue>(&mut self, key: &str, entry: &Entry) -> Option<Sourced<T>> {
        let value =
            T::from_value(&entry.value, &entry.origin).map_err(|reason| self.invalid(entry, reason)).ok()?;
        self.findings.merged.set(&self.path, key, Sourced::new(entry.value.clone(), &entry.origin));
        Some(Sourced::new(value, &entry.origin))
    }

    fn invalid(&mut self, entry: &Entry, reason: String) {
        let title = format!("invalid value for `{}`", self.qualified(&entry.key));
        self.findings.problems.push(Diagnostic::error(title).at(&entry.origin, reason));
    }

    fn invalid_name(&mut self, entry: &Entry, reason: String) {
        let title = format!("invalid name in [{}]", self.path);
        self.findings.problems.push(Diagnostic::error(title).at(&entry.key_origin, reason));
    }

    fn qualified(&self, key: &str) -> String {
        super::unknown::qualified(&self.path, key)
    }
}
