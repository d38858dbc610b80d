//! Where a setting came from.

use std::fmt;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

#[derive(Debug, PartialEq, Eq)]
pub struct SourceFile {
    pub path: PathBuf,
    pub text: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    Default,
    /// As typed, up to its value.
    Flag(String),
    File(Span),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Span {
    pub file: Arc<SourceFile>,
    pub bytes: Range<usize>,
}

impl Span {
    pub fn line(&self) -> usize {
        let before = self.file.text.bytes().take(self.bytes.start);
        before.filter(|&byte| byte == b'\n').count() + 1
    }

    /// Whether this is in an `env` or `registry` table or by an invitation, where credentials go. It is judged from the text, because a
    /// forgotten quote around a password is a syntax error, and that must not be logged either.
    pub fn may_hold_secret(&self) -> bool {
        let lines: Vec<_> = self.file.text.lines().take(self.line()).map(str::trim_start).collect();
        let table_start = lines.iter().rposition(|line| line.starts_with('[')).unwrap_or(0);
        let table = lines.iter().skip(table_start).filter(|line| !line.starts_with('#'));
        table
            .flat_map(|line| line.split(['[', ']', '.', '=', '{', ',', ' ', '\t']))
            .any(|word| ["env", "registry", "worker", "invitation"].contains(&word))
    }
}

impl Origin {
    pub fn is_default(&self) -> bool {
        *self == Self::Default
    }

    pub fn is_flag(&self) -> bool {
        matches!(self, Self::Flag(_))
    }

    pub fn is_in_same_file(&self, other: &Self) -> bool {
        matches!((self, other), (Self::File(a), Self::File(b)) if Arc::ptr_eq(&a.file, &b.file))
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Default => f.write_str("default"),
            Self::Flag(flag) => f.write_str(flag),
            Self::File(span) => write!(f, "{}:{}", span.file.path.display(), span.line()),
        }
    }
}

/// A value that remembers where it was set.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sourced<T> {
    pub value: T,
    pub origin: Origin,
}

impl<T> Sourced<T> {
    pub fn new(value: T, origin: &Origin) -> Self {
        Self { value, origin: origin.clone() }
    }

    pub fn is_default(&self) -> bool {
        self.origin.is_default()
    }
}
