//! Text for a terminal.

const WIDTH: usize = 100;
pub const INDENT: &str = "  ";

/// A name from a file, with nothing in it that a terminal would act on.
pub fn printable(name: &str) -> String {
    const MAX_CHARS: usize = 200;
    let replace = |c: char| {
        if c.is_control() {
            char::REPLACEMENT_CHARACTER
        } else {
            c
        }
    };
    name.chars().take(MAX_CHARS).map(replace).collect()
}

/// JSON escapes only the first 32 controls, and a terminal acts on the others too.
pub fn printable_json(value: &serde_json::Value) -> String {
    let mut text = String::new();
    for c in format!("{value:#}").chars() {
        match c.is_control() && c != '\n' {
            true => text += &format!("\\u{:04x}", c as u32),
            false => text.push(c),
        }
    }
    text
}

/// Breaks `text` into lines between words, each of which starts with `indent`.
pub fn wrap(text: &str, indent: &str) -> String {
    let options = textwrap::Options::new(WIDTH)
        .break_words(false)
        .word_splitter(textwrap::WordSplitter::NoHyphenation);
    let options = options.initial_indent(indent).subsequent_indent(indent);
    // A number stays with its unit.
    let glue = |text: String, unit| text.replace(&format!(" {unit}"), &format!("\u{a0}{unit}"));
    let glued = ["KiB", "MiB", "GiB", "TiB"].iter().fold(text.into(), glue);
    textwrap::fill(&glued, options).replace('\u{a0}', " ")
}

/// `1 buffer`, `2 buffers`.
pub fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
