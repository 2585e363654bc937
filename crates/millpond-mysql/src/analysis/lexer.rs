//! Splits SQL where the server would, allocating nothing, and skips comments.

use memchr::{memchr, memchr2, memmem};

use super::Dialect;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Token<'sql> {
    Word(&'sql [u8]),
    /// A name in quotes, without them.
    Name(&'sql [u8]),
    Text,
    /// What follows one `@` or two.
    Variable(&'sql [u8]),
    /// `(`, and whether it touches the token before it.
    Open {
        touches: bool,
    },
    Close,
    Dot,
    Comma,
    Semicolon,
    /// `:=`
    Assign,
    /// A number, an operator or a parameter.
    Inert,
    /// Something that the server may read otherwise. What follows it is only a guess.
    Unclear,
}

impl<'sql> Token<'sql> {
    pub(super) fn name(self) -> Option<&'sql [u8]> {
        if let Self::Word(name) | Self::Name(name) = self { Some(name) } else { None }
    }

    pub(super) fn is(self, word: &str) -> bool {
        matches!(self, Self::Word(own) if own.eq_ignore_ascii_case(word.as_bytes()))
    }

    pub(super) fn is_any(self, words: &[&str]) -> bool {
        words.iter().any(|word| self.is(word))
    }
}

#[derive(Clone)]
pub(super) struct Lexer<'sql> {
    rest: &'sql [u8],
    dialect: Dialect,
}

impl<'sql> Lexer<'sql> {
    pub(super) fn new(sql: &'sql [u8], dialect: Dialect) -> Self {
        Self { rest: sql, dialect }
    }

    fn take_while(&mut self, belongs: impl Fn(u8) -> bool) -> &'sql [u8] {
        let length = self.rest.iter().position(|&byte| !belongs(byte)).unwrap_or(self.rest.len());
        let (taken, rest) = self.rest.split_at(length);
        self.rest = rest;
        taken
    }

    /// A doubled quote in a string reads as two strings in a row, which comes to the same.
    fn quoted(&mut self, quote: u8) -> Option<Token<'sql>> {
        let is_name = quote == b'`' || (quote == b'"' && self.dialect.ansi_quotes);
        let escape = if is_name || self.dialect.no_backslash_escapes { quote } else { b'\\' };
        let (text, mut at) = (std::mem::take(&mut self.rest), 1);
        loop {
            at += memchr2(quote, escape, text.get(at..)?)?;
            if text[at] == quote {
                self.rest = &text[at + 1..];
                return match is_name {
                    true => (self.rest.first() != Some(&quote)).then(|| Token::Name(&text[1..at])),
                    false => Some(Token::Text),
                };
            }
            at += 2;
        }
    }

    fn skip_block_comment(&mut self) -> Option<()> {
        let body = &std::mem::take(&mut self.rest)[2..];
        // The server runs these, if its version is high enough.
        if let Some(code) = body.strip_prefix(b"!").or(body.strip_prefix(b"M!")) {
            self.rest = code;
            self.take_while(|byte| byte.is_ascii_digit());
            return None;
        }
        let text = &body[..memmem::find(body, b"*/")?];
        self.rest = &body[text.len() + 2..];
        // In a hint, quotes can hide the comment's end.
        let is_unclear = text.starts_with(b"+") && text.iter().any(|byte| b"'\"`".contains(byte));
        (!is_unclear).then_some(())
    }

    /// The next token, or `None` if it is unclear. Either way it moves on.
    fn read(&mut self) -> Option<Option<Token<'sql>>> {
        let before = self.rest.len();
        loop {
            let Some(&first) = self.rest.first() else { return Some(None) };
            let token = match self.rest {
                [b' ' | b'\t'..=b'\r', rest @ ..] => {
                    self.rest = rest;
                    continue;
                }
                [b'#', ..] | [b'-', b'-'] | [b'-', b'-', ..=b' ' | 0x7f, ..] => {
                    let (line, rest) =
                        self.rest.split_at(memchr(b'\n', self.rest).unwrap_or(self.rest.len()));
                    // The server ends the comment at a zero byte.
                    self.rest = rest;
                    (!line.contains(&0)).then_some(())?;
                    continue;
                }
                // Some character sets have spaces up there.
                [b'-', rest @ ..] if matches!(rest, [b'-', 0x80..=0xff, ..]) => {
                    self.rest = rest;
                    return None;
                }
                [b':', b'=', rest @ ..] => {
                    self.rest = rest;
                    Token::Assign
                }
                [b'/', b'*', ..] => {
                    self.skip_block_comment()?;
                    continue;
                }
                [b'\'' | b'"' | b'`', ..] => self.quoted(first)?,
                [b'@', ..] => {
                    self.rest = &self.rest[1..];
                    Token::Variable(
                        self.take_while(|byte| is_in_word(byte) || b"@.".contains(&byte)),
                    )
                }
                // The server reads `1e0INTO` as a number and a keyword, and `1. INTO` too.
                [b'0'..=b'9', ..] => {
                    let word = self.take_while(|byte| is_in_word(byte) || byte == b'.');
                    is_number(word).then_some(Token::Inert)?
                }
                [b':', b'a'..=b'z' | b'_', ..] => {
                    self.rest = &self.rest[1..];
                    self.take_while(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'));
                    Token::Inert
                }
                _ if is_in_word(first) => {
                    let word = self.take_while(is_in_word);
                    // MySQL quotes with `$tag$`, and a non-ASCII byte may be a space to it.
                    (first != b'$' && (word.is_ascii() || self.dialect.is_utf8))
                        .then_some(Token::Word(word))?
                }
                _ => {
                    let touches = self.rest.len() == before;
                    self.rest = &self.rest[1..];
                    match first {
                        b'(' => Token::Open { touches },
                        b')' => Token::Close,
                        b'.' => Token::Dot,
                        b';' => Token::Semicolon,
                        b',' => Token::Comma,
                        b'?' | b'=' | b'<' | b'>' | b'!' | b'+' | b'-' | b'*' | b'/' | b'%'
                        | b'&' | b'|' | b'^' | b'~' => Token::Inert,
                        _ => return None,
                    }
                }
            };
            return Some(Some(token));
        }
    }
}

impl<'sql> Iterator for Lexer<'sql> {
    type Item = Token<'sql>;

    fn next(&mut self) -> Option<Token<'sql>> {
        self.read().unwrap_or(Some(Token::Unclear))
    }
}

fn is_in_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | 0x80..)
}

fn is_number(word: &[u8]) -> bool {
    match word {
        [b'0', b'x', digits @ ..] => digits.iter().all(u8::is_ascii_hexdigit),
        _ => word.iter().all(|byte| matches!(byte, b'0'..=b'9' | b'.' | b'e' | b'E' | b'b')),
    }
}

/// A word in upper case, to match on. It is empty if the word is longer than any that matters.
pub(super) struct Upper([u8; 24], usize);

impl Upper {
    pub(super) fn of(token: Token<'_>) -> Self {
        let mut upper = Self([0; 24], 0);
        if let Token::Word(word) = token
            && let Some(room) = upper.0.get_mut(..word.len())
        {
            room.copy_from_slice(word);
            room.make_ascii_uppercase();
            upper.1 = word.len();
        }
        upper
    }

    pub(super) fn bytes(&self) -> &[u8] {
        &self.0[..self.1]
    }
}
