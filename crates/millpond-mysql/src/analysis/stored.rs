//! Judges the body of a trigger.

use super::lexer::{Lexer, Token, Upper};
use super::scanner::Scanner;
use super::{Class, Dialect, Kind, Schema, Tokens, Traits, statement};

/// What a trigger adds to each write of its table: [`Traits::DIRTY`], unless it only assigns to
/// `NEW`, signals and runs plain writes, perhaps under `IF`.
pub(crate) fn classify_trigger(body: &[u8], dialect: Dialect, schema: &impl Schema) -> Traits {
    // The catalogue drops the escapes in a body, so what looks like a string may be code.
    if body.is_empty() || body.contains(&b'@') || dialect.may_be_misread(body) {
        return Traits::DIRTY;
    }
    let (mut tokens, mut traits) = (Lexer::new(body, dialect).peekable(), Traits::empty());
    while let Some(&first) = tokens.peek() {
        traits |= match Upper::of(first).bytes() {
            _ if first == Token::Semicolon => skip(&mut tokens),
            b"BEGIN" | b"ELSE" => skip(&mut tokens),
            b"END" => {
                tokens.next();
                tokens.next_if(|token| token.is("IF"));
                Traits::empty()
            }
            b"IF" | b"ELSEIF" | b"SET" | b"SIGNAL" => expressions(&mut tokens, dialect, schema),
            b"INSERT" | b"REPLACE" | b"UPDATE" | b"DELETE" => {
                statement(&mut tokens, dialect, schema).0.traits
            }
            _ => return Traits::DIRTY,
        };
    }
    traits.as_stored()
}

fn skip(tokens: &mut Tokens<'_>) -> Traits {
    tokens.next();
    Traits::empty()
}

/// Reads a condition up to its `THEN`, or a `SET` or `SIGNAL` up to its semicolon.
fn expressions(tokens: &mut Tokens<'_>, dialect: Dialect, schema: &impl Schema) -> Traits {
    let first = tokens.next().unwrap_or(Token::Inert);
    let (assigns, is_condition) = (first.is("SET"), first.is_any(&["IF", "ELSEIF"]));
    let mut scanner = Scanner::new(Class::plain(Kind::Read), Token::Inert, dialect, schema);
    let mut expects_target = assigns;
    while let Some(token) = tokens.next().filter(|&token| token != Token::Semicolon) {
        // Any other target may be a system variable, and the `THEN` of a `CASE` is not the `IF`'s.
        if (expects_target && !(token.is("NEW") && tokens.peek() == Some(&Token::Dot)))
            || (is_condition && token.is("CASE"))
        {
            return Traits::DIRTY;
        } else if is_condition && token.is("THEN") {
            break;
        }
        expects_target = assigns && token == Token::Comma && scanner.depth == 0;
        if token != Token::Assign {
            scanner.step(token, tokens);
        }
    }
    scanner.class.traits
}
