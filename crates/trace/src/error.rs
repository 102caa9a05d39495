use std::path::{Path, PathBuf};
use std::{fmt, io};

/// Why a file could not be read or a trace built. Its message names the file, the line and the cause.
#[derive(Debug)]
pub struct Error(Box<Details>);

#[derive(Debug)]
struct Details {
    path: Option<PathBuf>,
    line: Option<u64>,
    cause: String,
    io_kind: Option<io::ErrorKind>,
}

impl Error {
    /// The line at fault, counted from 1, if one is.
    pub fn line(&self) -> Option<u64> {
        self.0.line
    }

    /// The kind of I/O failure, if the bytes themselves could not be read.
    pub fn io_kind(&self) -> Option<io::ErrorKind> {
        self.0.io_kind
    }

    #[cold]
    pub(crate) fn new(cause: impl Into<String>) -> Self {
        Self(Box::new(Details {
            path: None,
            line: None,
            cause: cause.into(),
            io_kind: None,
        }))
    }

    pub(crate) fn at_line(mut self, line: u64) -> Self {
        self.0.line = Some(line);
        self
    }

    pub(crate) fn in_file(mut self, path: &Path) -> Self {
        self.0.path = Some(path.to_owned());
        self
    }
}

impl From<io::Error> for Error {
    fn from(cause: io::Error) -> Self {
        let mut error = Self::new(cause.to_string());
        error.0.io_kind = Some(cause.kind());
        error
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(path) = &self.0.path {
            write!(f, "{}: ", path.display())?;
        }
        if let Some(line) = self.0.line {
            write!(f, "line {line}: ")?;
        }
        f.write_str(&self.0.cause)
    }
}

impl std::error::Error for Error {}

/// The start of some text from a file, quoted and safe to print on a terminal.
pub(crate) fn excerpt(text: impl AsRef<[u8]>) -> String {
    const SHOWN: usize = 60;
    let text = text.as_ref();
    let start = String::from_utf8_lossy(&text[..text.len().min(SHOWN)]);
    format!("{start:?}{}", if text.len() > SHOWN { "..." } else { "" })
}
