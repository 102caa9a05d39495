//! Sorts a log's lines by the process that wrote them, and undoes what was done to them on the way.

use std::sync::LazyLock;

use hashbrown::HashMap;
use regex::Regex;

use crate::Error;

const MAX_WRITERS: usize = 1 << 16;

/// What launchers, loggers, containers and quoting put before a line, in any order.
const PREFIXES: [&str; 10] = [
    r"\[[^\]]{0,120}\]:?",
    r"<std(?:out|err)>:|std(?:out|err) [FP] ",
    r"\([^()]{0,80}pid=[0-9]+[^()]{0,80}\)",
    r"(?:(?:[0-9]{4}[-/])?[0-9]{2}[-/][0-9]{2}[T ])?[0-9]{2}:[0-9]{2}:[0-9]{2}(?:[.,][0-9]+)?(?:Z|[+-][0-9]{2}:?[0-9]{2})?:?",
    r"[A-Z][a-z]{2} +[0-9]+ [0-9:]{8} [^ ]+ [^ ]+:",
    r"[IWEF](?:[0-9]{4} [0-9:.]+ +[0-9]+)? [^ ]+:[0-9]+\]",
    r"[0-9]+\.[0-9]{2}\.[0-9]{3}\.[0-9]{3} [IWED] ",
    r"(?:DEBUG|INFO|WARN|WARNING|ERROR|CRITICAL)[: ]",
    r"[A-Za-z0-9_.-]+ +\| ",
    r"[>|│-] |E {3}",
];

static PREFIX: LazyLock<Regex> =
    LazyLock::new(|| regex(&format!(r"^(?:[ \t]*(?:{}))*", PREFIXES.join("|"))));
/// Slurm's task, or a host's name. A wrapped line may start so too, so it counts only if most do.
static LABEL: LazyLock<Regex> = LazyLock::new(|| regex(r"^ *([A-Za-z0-9_.-]*[0-9]): "));
static WRITER: LazyLock<Regex> = LazyLock::new(|| {
    regex(
        r"\[(?:[Rr]ank|default) ?([0-9]+)\]|\[[0-9]+,([0-9]+)\]<|_TP([0-9]+) pid=[0-9]+|pid=[0-9]+",
    )
});
/// A terminal's colours, as they are and as a log of JSON or a careless copy spells them.
static COLOUR: LazyLock<Regex> = LazyLock::new(|| {
    regex(r"(?:\x1b|␛|\\u001[bB]|\\x1[bB]|\\033|\^\[)\[[0-9;?]*[A-Za-z]|\[[0-9;]+m")
});
static LINE_END: LazyLock<Regex> = LazyLock::new(|| regex(r"[\r\n]+|\\n"));

fn regex(source: &str) -> Regex {
    Regex::new(source).expect("the patterns are fixed, and the tests use each")
}

#[derive(Default)]
pub(super) struct Writer {
    pub(super) rank: Option<u32>,
    /// Its visible ASCII in lower case. With no white space left, it no longer matters where a line
    /// was wrapped, even inside a word.
    pub(super) text: String,
}

pub(super) fn split(log: &str) -> Result<Vec<Writer>, Error> {
    let log = COLOUR.replace_all(log, "");
    let lines = || LINE_END.split(&log).filter(|line| !line.is_empty());
    let labelled = lines().filter(|line| LABEL.is_match(line)).count();
    let has_labels = labelled > 0 && labelled * 2 > lines().count();
    let (mut writers, mut indices) = (vec![Writer::default()], HashMap::new());
    let mut current = 0;
    for line in lines() {
        let label = has_labels.then(|| LABEL.captures(line)).flatten();
        let line = &line[label.as_ref().map_or(0, |label| label[0].len())..];
        let label = label
            .and_then(|label| label.get(1))
            .map(|label| label.as_str());
        let (prefix, rest) = line.split_at(PREFIX.find(line).map_or(0, |prefix| prefix.end()));
        let tag = WRITER.find(prefix).map(|tag| tag.as_str());
        // A line that names no writer goes on with the one before.
        if label.is_some() || tag.is_some() {
            let key = (label, tag);
            current = *indices.entry(key).or_insert(writers.len());
            if current == MAX_WRITERS {
                return Err(Error::new(format!(
                    "the log has more than the limit of {MAX_WRITERS} processes"
                )));
            } else if current == writers.len() {
                let parts = tag.and_then(|tag| WRITER.captures(tag));
                let rank = parts.and_then(|parts| parts.iter().skip(1).flatten().next());
                let rank = rank
                    .map(|rank| rank.as_str())
                    .or(label)
                    .and_then(|rank| rank.parse().ok());
                writers.push(Writer {
                    rank,
                    text: String::new(),
                });
            }
        }
        // Bars frame a traceback, and the others mark code or emphasis.
        let visible = rest
            .chars()
            .filter(|c| c.is_ascii_graphic() && !"|`*".contains(*c));
        writers[current]
            .text
            .extend(visible.map(|c| c.to_ascii_lowercase()));
    }
    Ok(writers)
}
