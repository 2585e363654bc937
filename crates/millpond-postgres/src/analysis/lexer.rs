//! Splits a text into statements, and those into words and string literals.

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Token<'a> {
    Word(&'a str),
    /// A name in double quotes.
    Name(&'a str),
    Literal(&'a str),
    /// Any other character.
    Mark(u8),
}

impl Token<'_> {
    /// Whether it is one of the words in `choices`, which are separated by spaces.
    pub(super) fn is(&self, choices: &str) -> bool {
        matches!(self, Self::Word(word) if is_among(word, choices))
    }
}

/// One statement of a text. Comments, quoted names and punctuation are left out of its parts.
#[derive(Debug, Default)]
pub(crate) struct Sentence<'a> {
    pub(crate) text: &'a str,
    pub(super) words: Vec<&'a str>,
    pub(super) literals: Vec<&'a str>,
}

impl Sentence<'_> {
    /// Whether the word at `index` is one of `choices`, which are separated by spaces.
    pub(crate) fn is(&self, index: usize, choices: &str) -> bool {
        self.words.get(index).is_some_and(|word| is_among(word, choices))
    }

    pub(super) fn has(&self, choices: &str) -> bool {
        choices.split(' ').any(|it| self.words.iter().any(|word| word.eq_ignore_ascii_case(it)))
    }
}

pub(crate) fn is_among(word: &str, choices: &str) -> bool {
    choices.split(' ').any(|choice| word.eq_ignore_ascii_case(choice))
}

/// The statements of `sql` that have any word.
pub(crate) fn sentences(sql: &str) -> impl Iterator<Item = Sentence<'_>> {
    let mut rest = sql;
    std::iter::from_fn(move || (!rest.is_empty()).then(|| take_sentence(&mut rest)))
        .filter(|sentence| !sentence.words.is_empty())
}

fn take_sentence<'a>(sql: &mut &'a str) -> Sentence<'a> {
    let (text, mut sentence, mut end) = (*sql, Sentence::default(), sql.len());
    // A `;` ends nothing inside a rule's parentheses, or a function's `BEGIN ATOMIC .. END`.
    let (mut parentheses, mut blocks) = (0_usize, 0_usize);
    for (token, at) in tokens(text) {
        match token {
            Token::Mark(b';') if parentheses == 0 && blocks == 0 => {
                end = at;
                break;
            }
            Token::Mark(b'(') => parentheses += 1,
            Token::Mark(b')') => parentheses = parentheses.saturating_sub(1),
            Token::Mark(_) | Token::Name(_) => {}
            Token::Literal(content) => sentence.literals.push(content),
            Token::Word(word) => {
                let follows_begin = || sentence.is(sentence.words.len().wrapping_sub(1), "begin");
                if (word.eq_ignore_ascii_case("atomic") && follows_begin())
                    || (blocks > 0 && word.eq_ignore_ascii_case("case"))
                {
                    blocks += 1;
                } else if blocks > 0 && word.eq_ignore_ascii_case("end") {
                    blocks -= 1;
                }
                sentence.words.push(word);
            }
        }
    }
    (sentence.text, *sql) = (&text[..end], text.get(end + 1..).unwrap_or(""));
    sentence
}

/// Each with the place where it starts. Space and comments are left out.
pub(super) fn tokens(text: &str) -> impl Iterator<Item = (Token<'_>, usize)> {
    let mut at = 0;
    std::iter::from_fn(move || {
        while at < text.len() {
            let (start, (token, length)) = (at, first_token(&text[at..]));
            at += length;
            if let Some(token) = token {
                return Some((token, start));
            }
        }
        None
    })
}

fn first_token(text: &str) -> (Option<Token<'_>>, usize) {
    let (bytes, byte) = (text.as_bytes(), text.as_bytes()[0]);
    let (token, length) = match (byte, bytes.get(1)) {
        _ if byte.is_ascii_whitespace() => return (None, 1),
        (b'-', Some(b'-')) => return (None, text.find(['\n', '\r']).unwrap_or(text.len())),
        (b'/', Some(b'*')) => return (None, comment(bytes)),
        (b'"', _) => {
            let (content, length) = quoted(text, false);
            (Token::Name(content), length)
        }
        (b'\'', _) | (b'e' | b'E', Some(b'\'')) => {
            let start = usize::from(byte != b'\'');
            let (content, length) = quoted(&text[start..], start == 1);
            (Token::Literal(content), start + length)
        }
        (b'$', _) => dollar_quoted(text)
            .map_or((Token::Mark(byte), 1), |(content, length)| (Token::Literal(content), length)),
        _ if is_letter(byte) => {
            let is_inner = |&byte: &u8| is_letter(byte) || byte.is_ascii_digit() || byte == b'$';
            let length = text.bytes().take_while(is_inner).count();
            (Token::Word(&text[..length]), length)
        }
        _ => (Token::Mark(byte), 1),
    };
    (Some(token), length)
}

fn is_letter(byte: u8) -> bool {
    byte.is_ascii_alphabetic() || byte == b'_' || !byte.is_ascii()
}

/// The content and the whole length of what the first byte opens, which may not be closed.
fn quoted(text: &str, has_escapes: bool) -> (&str, usize) {
    let (bytes, mut at) = (text.as_bytes(), 1);
    while let Some(&byte) = bytes.get(at) {
        let is_quote = byte == bytes[0];
        if is_quote && bytes.get(at + 1) != Some(&byte) {
            return (&text[1..at], at + 1);
        }
        at += if is_quote || (has_escapes && byte == b'\\') { 2 } else { 1 };
    }
    (&text[1..], text.len())
}

/// The length of a comment, which may have others inside it.
fn comment(bytes: &[u8]) -> usize {
    let (mut at, mut depth) = (2, 1);
    while depth > 0 {
        match bytes.get(at..at + 2) {
            Some(b"/*") => (at, depth) = (at + 2, depth + 1),
            Some(b"*/") => (at, depth) = (at + 2, depth - 1),
            Some(_) => at += 1,
            None => return bytes.len(),
        }
    }
    at
}

/// The content and the whole length of `$tag$..$tag$`. A parameter such as `$1` is none.
fn dollar_quoted(text: &str) -> Option<(&str, usize)> {
    let name = text.bytes().skip(1).take_while(|&it| is_letter(it) || it.is_ascii_digit()).count();
    if text.as_bytes().get(name + 1) != Some(&b'$') || text.as_bytes()[1].is_ascii_digit() {
        return None;
    }
    let (tag, rest) = text.split_at(name + 2);
    Some(rest.find(tag).map_or((rest, text.len()), |end| (&rest[..end], end + 2 * tag.len())))
}
