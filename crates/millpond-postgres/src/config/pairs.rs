//! libpq's other form of a connection string: `host=db user=app password='a b'`.

use millpond_driver::{Url, UrlError};

/// As for a URL.
const LONGEST: usize = 16 * 1024;

/// Reads either form. Pairs become the parameters of a URL that has nothing else.
pub(super) fn parse(text: &str) -> Result<Url, UrlError> {
    let bare = text.trim_start_matches('\u{feff}').trim();
    let unquoted = |quote| bare.strip_prefix(quote)?.strip_suffix(quote);
    let mut rest = unquoted('"').or(unquoted('\'')).unwrap_or(bare);
    let is_pairs = rest.split_once('=').is_some_and(|(name, value)| {
        is_name(name.trim()) && !value.split_whitespace().next().unwrap_or("").contains(":/")
    });
    if !is_pairs || text.len() > LONGEST {
        return Url::parse(text);
    }
    let mut url = Url::parse("")?;
    while !rest.is_empty() {
        let pair = rest.split_once('=').filter(|(name, _)| is_name(name.trim()));
        let lone = || UrlError::new("a word has no `=`; put a value with spaces in single quotes");
        let (name, after) = pair.ok_or_else(lone)?;
        let (name, (value, after)) = (name.trim().to_lowercase(), read_value(after.trim_start())?);
        // Read as one value, the later settings would be lost, TLS among them.
        if name != "password" && value.split_once(';').is_some_and(|(_, more)| more.contains('=')) {
            return Err(UrlError::new("settings are separated by spaces, not by `;`"));
        }
        url.parameters.push((name, value));
        rest = after.trim_start();
    }
    Ok(url)
}

fn is_name(name: &str) -> bool {
    !name.is_empty()
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
}

/// The value at the start of `text`, and what follows it.
fn read_value(text: &str) -> Result<(String, &str), UrlError> {
    let is_quoted = text.starts_with('\'');
    let (mut value, mut rest) = (String::new(), text[usize::from(is_quoted)..].chars());
    loop {
        match rest.next() {
            Some('\\') => value.extend(rest.next()),
            Some('\'') if is_quoted => break,
            Some(space) if space.is_whitespace() && !is_quoted => break,
            Some(other) => value.push(other),
            None if is_quoted => return Err(UrlError::new("a quoted value has no closing quote")),
            None => break,
        }
    }
    Ok((value, rest.as_str()))
}
