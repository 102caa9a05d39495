//! Python writes `NaN` and `Infinity` into JSON, and the profiler `nan` and `inf`. They become `null`.

use std::io::{self, BufRead, Read};

const NOT_FINITE: [&[u8]; 3] = [b"nan", b"inf", b"infinity"];
const LONGEST_WORD: usize = "-infinity".len();

pub(super) struct FiniteNumbers<R> {
    input: R,
    ready: Vec<u8>,
    given: usize,
    /// Letters outside a string, with their sign, which the next bytes may go on with.
    word: Vec<u8>,
    in_string: bool,
    is_escaped: bool,
}

impl<R: BufRead> FiniteNumbers<R> {
    pub(super) fn new(input: R) -> Self {
        Self {
            input,
            ready: Vec::new(),
            given: 0,
            word: Vec::new(),
            in_string: false,
            is_escaped: false,
        }
    }

    /// Returns false at the end of the input.
    fn refill(&mut self) -> io::Result<bool> {
        self.ready.clear();
        self.given = 0;
        let chunk = self.input.fill_buf()?;
        for &byte in chunk {
            if self.in_string {
                self.in_string = self.is_escaped || byte != b'"';
                self.is_escaped = !self.is_escaped && byte == b'\\';
            } else if (byte.is_ascii_alphabetic() || byte == b'-')
                && self.word.len() <= LONGEST_WORD
            {
                self.word.push(byte);
                continue;
            } else {
                end_word(&mut self.word, &mut self.ready);
                self.in_string = byte == b'"';
            }
            self.ready.push(byte);
        }
        let count = chunk.len();
        self.input.consume(count);
        if count == 0 {
            end_word(&mut self.word, &mut self.ready);
        }
        Ok(count > 0)
    }
}

#[inline]
fn end_word(word: &mut Vec<u8>, ready: &mut Vec<u8>) {
    if word.is_empty() {
        return;
    }
    let letters = word.strip_prefix(b"-").unwrap_or(word);
    let is_finite = !NOT_FINITE
        .iter()
        .any(|name| letters.eq_ignore_ascii_case(name));
    ready.extend(if is_finite { &word[..] } else { b"null" });
    word.clear();
}

impl<R: BufRead> Read for FiniteNumbers<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.given == self.ready.len() && self.refill()? {}
        let count = (&self.ready[self.given..]).read(buffer)?;
        self.given += count;
        Ok(count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_words_outside_strings_change_wherever_the_chunks_end() {
        let json = r#"[NaN,-Infinity,"NaN \" inf\\",inf,-1e-3,null,true,-nan]"#;
        for capacity in 1..json.len() {
            let (input, mut text) = (
                io::BufReader::with_capacity(capacity, json.as_bytes()),
                String::new(),
            );
            FiniteNumbers::new(input).read_to_string(&mut text).unwrap();
            assert_eq!(
                text,
                r#"[null,null,"NaN \" inf\\",null,-1e-3,null,true,null]"#
            );
        }
    }
}
