//! Errors and warnings for users, formatted like a compiler's.

use std::fmt::{self, Display};

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};

use crate::base::origin::{Origin, Span};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    Error,
    Warning,
}

impl Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Error { "error" } else { "warning" })
    }
}

#[derive(Clone, Debug)]
pub struct Diagnostic {
    pub severity: Severity,
    title: String,
    labels: Vec<(Origin, String)>,
    notes: Vec<String>,
    helps: Vec<String>,
    is_transient: bool,
    omitted: Option<usize>,
}

impl Diagnostic {
    pub fn error(title: impl Display) -> Self {
        Self {
            severity: Severity::Error,
            title: title.to_string(),
            labels: Vec::new(),
            notes: Vec::new(),
            helps: Vec::new(),
            is_transient: false,
            omitted: None,
        }
    }

    pub fn warning(title: impl Display) -> Self {
        Self::error(title).into_warning()
    }

    pub fn into_warning(self) -> Self {
        Self { severity: Severity::Warning, ..self }
    }

    /// Stands for `count` diagnostics that are not shown.
    pub fn more(severity: Severity, count: usize) -> Self {
        let title = format!("{count} more {severity}{} not shown", if count == 1 { " is" } else { "s are" });
        Self { severity, omitted: Some(count), ..Self::error(title) }
    }

    pub fn omitted(&self) -> Option<usize> {
        self.omitted
    }

    /// Marks the problem as temporary and not caused by the configuration, so that systemd retries.
    pub fn transient(self) -> Self {
        Self { is_transient: true, ..self }
    }

    pub fn is_transient(&self) -> bool {
        self.is_transient
    }

    /// Points at the setting behind the problem.
    pub fn at(mut self, origin: &Origin, label: impl Display) -> Self {
        self.labels.push((origin.clone(), label.to_string()));
        self
    }

    pub fn note(mut self, text: impl Display) -> Self {
        self.notes.push(text.to_string());
        self
    }

    pub fn help(mut self, text: impl Display) -> Self {
        self.helps.push(text.to_string());
        self
    }

    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }

    /// The origin of the first label that is not a default.
    pub fn origin(&self) -> Option<&Origin> {
        self.labels.iter().map(|(origin, _)| origin).find(|origin| !origin.is_default())
    }

    /// The first help line, if there is one.
    pub fn fix(&self) -> Option<&str> {
        self.helps.first().map(String::as_str)
    }

    /// Where in a file the problem is, if it is in one.
    pub fn place(&self) -> Option<&Span> {
        match self.labels.first()? {
            (Origin::File(span), _) => Some(span),
            _ => None,
        }
    }

    /// The problem on one line, for systemd's `STATUS=`.
    pub fn summary(&self) -> String {
        let mut summary = self.title.clone();
        if let Some((origin, label)) = self.labels.first() {
            summary += &format!(": {label} ({origin})");
        }
        summary.replace('\n', " ")
    }

    pub fn styled(&self) -> String {
        self.render(&Renderer::styled())
    }

    fn render(&self, renderer: &Renderer) -> String {
        let level = match self.severity {
            Severity::Error => Level::ERROR,
            Severity::Warning => Level::WARNING,
        };
        let mut group = Group::with_title(level.primary_title(&self.title));
        let mut unquoted = Vec::new();
        for (origin, label) in &self.labels {
            match origin {
                Origin::File(span) if !span.may_hold_secret() => {
                    // Pass only the span's lines, since the renderer measures every line.
                    let lines = span.lines();
                    let within = span.bytes.start - lines.start..span.bytes.end - lines.start;
                    let snippet = Snippet::source(span.file.text.get(lines).unwrap_or_default())
                        .line_start(span.line())
                        .path(span.file.path.to_string_lossy());
                    group =
                        group.element(snippet.annotation(AnnotationKind::Primary.span(within).label(label)));
                }
                _ => unquoted.push(format!("{origin}: {label}")),
            }
        }
        let notes = unquoted.iter().chain(&self.notes).map(|text| Level::NOTE.message(text));
        let helps = self.helps.iter().map(|text| Level::HELP.message(text));
        renderer.render(&[group.elements(notes.chain(helps))])
    }
}

impl Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.render(&Renderer::plain()))
    }
}

/// Whether an error message describes a host problem that can clear without a configuration change.
pub fn is_transient_host_error(text: &str) -> bool {
    const PATTERNS: [&str; 8] = [
        "no space left",
        "disk quota exceeded",
        "database space exceeded",
        "too many open files",
        "out of memory",
        "cannot allocate memory",
        "resource temporarily unavailable",
        "input/output error",
    ];
    let text = text.to_lowercase();
    PATTERNS.iter().any(|pattern| text.contains(pattern))
}

/// No key, flag or gate is longer.
const MAX_NAME_LENGTH: usize = 100;

/// The candidate that `word` is most likely a typo for, if any is close.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let fold = |text: &str| text.to_lowercase().replace(['-', '_'], "");
    let word = Some(fold(word)).filter(|word| word.len() <= MAX_NAME_LENGTH)?;
    let similarity = |candidate: &str| {
        let candidate = fold(candidate);
        let contained = word.len() >= 3
            && candidate.len() >= 3
            && (word.contains(&candidate) || candidate.contains(&word));
        // Edit distance is slow, so skip a candidate that lacks too many letters: each costs one edit.
        let longer = word.len().max(candidate.len());
        let shared = word.bytes().filter(|letter| candidate.as_bytes().contains(letter)).count();
        if !contained && shared.min(candidate.len()) * 5 < longer * 3 {
            return 0.0;
        }
        let by_edits = strsim::normalized_damerau_levenshtein(&word, &candidate);
        if contained { by_edits.max(0.6 + by_edits / 10.0) } else { by_edits }
    };
    candidates
        .into_iter()
        .map(|candidate| (similarity(candidate), candidate))
        .filter(|(similarity, _)| *similarity >= 0.6)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, candidate)| candidate)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nearest_matches_typos_and_not_unrelated_words() {
        let keys = ["port", "insecure-port", "address", "extra-sans", "state-dir"];
        for (typo, meant) in [
            ("prot", "port"),
            ("State_Dir", "state-dir"),
            ("sans", "extra-sans"),
            ("bind-address", "address"),
        ] {
            assert_eq!(nearest(typo, keys), Some(meant));
        }
        assert_eq!(nearest("banana", keys), None);
    }
}
