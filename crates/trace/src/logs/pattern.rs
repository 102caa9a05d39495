//! Patterns for text that has been put in lower case and has lost its white space.

use regex::{Captures, Regex};

/// The engines all mean powers of 1,024, and llama.cpp may write a decimal comma.
const SIZE: &str = r"([0-9]+(?:[.,][0-9]+)?(?:[kmgtpe]i?b|bytes?|b))";

/// A regular expression that is compiled once. `SIZE` stands for a captured size with its unit, and
/// spaces are only for the reader.
macro_rules! pattern {
    ($source:expr) => {{
        static PATTERN: std::sync::LazyLock<regex::Regex> =
            std::sync::LazyLock::new(|| $crate::logs::pattern::compile($source));
        &*PATTERN
    }};
}
pub(super) use pattern;

pub(super) fn compile(source: &str) -> Regex {
    let source = source.replace([' ', '\n'], "").replace("SIZE", SIZE);
    Regex::new(&source).expect("the patterns are fixed, and the tests use each")
}

/// The bytes of `1.50gib`, or of a bare number.
pub(super) fn bytes(text: &str) -> Option<u64> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let power = unit
        .chars()
        .next()
        .and_then(|letter| "bkmgtpe".find(letter));
    let scaled = || {
        number
            .replace(',', ".")
            .parse::<f64>()
            .ok()
            .map(|number| number * 1024f64.powi(power.unwrap_or(0) as i32))
    };
    let exact = number.parse().ok().filter(|_| power.unwrap_or(0) == 0);
    exact.or_else(|| Some(scaled()?.round() as u64))
}

/// The first group that took part in the match, as a size or a number.
pub(super) fn figure(found: &Captures) -> Option<u64> {
    bytes(found.iter().skip(1).flatten().next()?.as_str())
}

/// The [`figure`] of the first match.
pub(super) fn first(pattern: &Regex, text: &str) -> Option<u64> {
    figure(&pattern.captures(text)?)
}

/// The last match, and all that follows its start.
pub(super) fn last<'a>(pattern: &Regex, text: &'a str) -> Option<(Captures<'a>, &'a str)> {
    let rest = &text[pattern.find_iter(text).last()?.start()..];
    Some((pattern.captures(rest)?, rest))
}

/// The start of `text`, which is ASCII.
pub(super) fn start(text: &str, length: usize) -> &str {
    &text[..text.len().min(length)]
}
