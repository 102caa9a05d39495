//! The spelling of one cell: numbers as spreadsheets show them, and text that they must not run.

/// Digits alone, as programs write them.
pub(crate) fn plain_number(cell: &[u8]) -> Option<u64> {
    if cell.is_empty() {
        return None;
    }
    cell.iter().try_fold(0u64, |number, byte| {
        number
            .checked_mul(10)?
            .checked_add(char::from(*byte).to_digit(10)?.into())
    })
}

/// A whole number in any spelling that has one reading, or what is wrong with it.
pub(crate) fn whole_number(cell: &str, separator: u8) -> Result<u64, &'static str> {
    const NOT_WHOLE: &str = "is not a whole number";
    let is_digits = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    let parse = |digits: &str| plain_number(digits.as_bytes()).ok_or("overflows 64 bits");
    if cell.starts_with(['-', '\u{2212}']) {
        return Err("is negative");
    }
    let cell = cell.strip_prefix('+').unwrap_or(cell);
    if let Some((mantissa, exponent)) = cell.split_once(['e', 'E']) {
        let (whole, fraction) = mantissa.split_once(['.', ',']).unwrap_or((mantissa, ""));
        let digits = [whole, fraction].concat();
        return match exponent.parse::<usize>() {
            Ok(exponent) if is_digits(&digits) && exponent <= fraction.len() => {
                let (digits, rest) = digits.split_at(whole.len() + exponent);
                if rest.bytes().all(|byte| byte == b'0') {
                    parse(digits)
                } else {
                    Err(NOT_WHOLE)
                }
            }
            Ok(_) if is_digits(&digits) => {
                Err("may have lost digits to its exponent; save the column as plain numbers")
            }
            _ => Err(NOT_WHOLE),
        };
    }
    let ungroup = |text: &str| {
        let Some(mark) = text.chars().find(|c| !c.is_ascii_digit()) else {
            return is_digits(text).then(|| text.to_owned());
        };
        let groups: Vec<_> = text.split(mark).collect();
        let regular = (mark.is_whitespace() || ",.'\u{2019}_".contains(mark))
            && groups.iter().all(|group| is_digits(group))
            && groups[0].len() <= 3
            && !groups[0].starts_with('0')
            && groups[1..].iter().all(|group| group.len() == 3);
        regular.then(|| groups.concat())
    };
    let without_zero_decimals = cell.rfind(['.', ',']).and_then(|at| {
        let (whole, mark, decimals) = (&cell[..at], cell.as_bytes()[at], &cell[at + 1..]);
        let is_decimal = mark != separator
            && !whole.as_bytes().contains(&mark)
            && plain_number(decimals.as_bytes()) == Some(0);
        ungroup(whole).filter(|_| is_decimal)
    });
    match (ungroup(cell), without_zero_decimals) {
        (Some(_), Some(_)) => Err("is ambiguous; write it without a decimal or thousands mark"),
        // One point before three digits is as likely a fraction as a group of thousands.
        (Some(_), None) if separator == b',' && cell.matches('.').count() == 1 => Err(NOT_WHOLE),
        (Some(digits), None) | (None, Some(digits)) => parse(&digits),
        (None, None) => Err(NOT_WHOLE),
    }
}

/// Whether a spreadsheet would take `text` for a formula, or a reader would change it.
fn needs_guard(text: &str) -> bool {
    text.starts_with(|c: char| matches!(c, '=' | '+' | '-' | '@' | '\'') || c.is_whitespace())
        || text.ends_with(char::is_whitespace)
}

/// The text that `push_text` wrote as `cell`.
pub(crate) fn text(cell: &str) -> &str {
    cell.strip_prefix('\'')
        .filter(|rest| needs_guard(rest))
        .unwrap_or(cell.trim())
}

/// Appends `text` as one cell: at most three bytes for each of its own, and three more.
pub(crate) fn push_text(row: &mut Vec<u8>, text: &str) {
    // No early exit, so that the scan is vectorised.
    let quoted = text.bytes().fold(false, |any, byte| {
        any | (byte < b' ') | (byte == b',') | (byte == b';') | (byte == b'"')
    });
    if quoted {
        row.push(b'"');
    }
    if needs_guard(text) {
        row.push(b'\'');
    }
    if !quoted {
        return row.extend_from_slice(text.as_bytes());
    }
    for byte in text.bytes() {
        match byte {
            b'"' => row.extend_from_slice(b"\"\""),
            0 => row.extend_from_slice("\u{fffd}".as_bytes()),
            _ => row.push(byte),
        }
    }
    row.push(b'"');
}

#[cfg(test)]
mod tests {
    use super::whole_number;

    #[test]
    fn numbers_read_as_spreadsheets_show_them() {
        for cell in [
            "+1572864",
            "1,572,864",
            "1.572.864",
            "1\u{a0}572\u{a0}864",
            "1572864.0",
            "1.572.864,00",
            "1.572864E+06",
        ] {
            assert_eq!(whole_number(cell, b';'), Ok(1_572_864), "{cell}");
        }
        assert_eq!(whole_number("4,000", b','), Ok(4000));
    }

    #[test]
    fn doubtful_numbers_are_refused() {
        for (cell, cause) in [
            ("4.000", "ambiguous"),
            ("1.57E+06", "lost digits"),
            ("1.5", "not a whole"),
            ("1.024", "not a whole"),
            ("1,23", "not a whole"),
            ("e", "not a whole"),
            ("-1", "negative"),
            ("18446744073709551616", "overflows"),
        ] {
            assert!(
                whole_number(cell, b',').unwrap_err().contains(cause),
                "{cell}"
            );
        }
    }
}
