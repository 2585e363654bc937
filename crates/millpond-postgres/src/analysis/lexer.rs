//! Splits a text into statements, and those into words and string literals.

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

pub(super) fn is_among(word: &str, choices: &str) -> bool {
    choices.split(' ').any(|choice| word.eq_ignore_ascii_case(choice))
}

/// The statements of `sql` that have any word.
pub(crate) fn sentences(sql: &str) -> impl Iterator<Item = Sentence<'_>> {
    let mut rest = sql;
    std::iter::from_fn(move || (!rest.is_empty()).then(|| take_sentence(&mut rest)))
        .filter(|sentence| !sentence.words.is_empty())
}

fn take_sentence<'a>(sql: &mut &'a str) -> Sentence<'a> {
    let (text, mut sentence, mut at) = (*sql, Sentence::default(), 0);
    // A `;` ends nothing inside a rule's parentheses, or a function's `BEGIN ATOMIC .. END`.
    let (mut parentheses, mut blocks) = (0_usize, 0_usize);
    while let Some(&byte) = text.as_bytes().get(at) {
        let rest = &text[at..];
        at += match (byte, rest.as_bytes().get(1)) {
            (b';', _) if parentheses == 0 && blocks == 0 => break,
            (b'-', Some(b'-')) => rest.find(['\n', '\r']).unwrap_or(rest.len()),
            (b'/', Some(b'*')) => comment(rest.as_bytes()),
            (b'"', _) => quoted(rest.as_bytes(), false),
            (b'\'', _) | (b'e' | b'E', Some(b'\'')) => {
                let start = usize::from(byte != b'\'');
                let length = start + quoted(&rest.as_bytes()[start..], start == 1);
                sentence.literals.push(&rest[start + 1..length]);
                length
            }
            (b'$', _) => dollar_quoted(rest).map_or(1, |(content, length)| {
                sentence.literals.push(content);
                length
            }),
            _ if is_letter(byte) => {
                let is_inner =
                    |&byte: &u8| is_letter(byte) || byte.is_ascii_digit() || byte == b'$';
                let word = &rest[..rest.bytes().take_while(is_inner).count()];
                let follows_begin = || sentence.is(sentence.words.len().wrapping_sub(1), "begin");
                if (word.eq_ignore_ascii_case("atomic") && follows_begin())
                    || (blocks > 0 && word.eq_ignore_ascii_case("case"))
                {
                    blocks += 1;
                } else if blocks > 0 && word.eq_ignore_ascii_case("end") {
                    blocks -= 1;
                }
                sentence.words.push(word);
                word.len()
            }
            _ => {
                parentheses =
                    (parentheses + usize::from(byte == b'(')).saturating_sub((byte == b')').into());
                1
            }
        };
    }
    (sentence.text, *sql) = (&text[..at], text.get(at + 1..).unwrap_or(""));
    sentence
}

fn is_letter(byte: u8) -> bool {
    byte.is_ascii_alphabetic() || byte == b'_' || !byte.is_ascii()
}

/// The length of what the first byte opens, or of all if it is not closed.
fn quoted(bytes: &[u8], has_escapes: bool) -> usize {
    let mut at = 1;
    while let Some(&byte) = bytes.get(at) {
        let is_quote = byte == bytes[0];
        if is_quote && bytes.get(at + 1) != Some(&byte) {
            return at + 1;
        }
        at += if is_quote || (has_escapes && byte == b'\\') { 2 } else { 1 };
    }
    bytes.len()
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
