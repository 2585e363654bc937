//! Connection URLs. This file splits one; each driver's table says what its parameters mean.

mod parameters;

use std::fmt;

use percent_encoding::percent_decode_str;

pub use parameters::{Parameter, flag, ignore};

/// The longest URL, in bytes. Cloud login tokens reach a few thousand.
const LONGEST: usize = 16 * 1024;

/// A connection URL, read as people type it, with every part percent-decoded.
///
/// Unlike a web URL it may list several hosts, lack a scheme, stand in quotes or after `NAME=`,
/// and have `@`, `/`, `#` or `?` unescaped in its password, unless that reads two ways.
///
/// ```
/// let url = millpond_driver::Url::parse("export DB='mysql://app:p@ss@db1,db2:3307/shop'")?;
/// assert_eq!((url.password.as_deref(), url.hosts.len(), &*url.path), (Some("p@ss"), 2, "/shop"));
/// # Ok::<_, millpond_driver::UrlError>(())
/// ```
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Url {
    /// In lower case, and empty if there was none.
    pub scheme: String,
    /// The user, unless empty.
    pub user: Option<String>,
    /// The password, unless empty.
    pub password: Option<String>,
    /// The hosts, which were separated by commas. A socket's URL has none.
    pub hosts: Vec<Host>,
    /// The path with its leading slash, and without a trailing one.
    pub path: String,
    /// The query's pairs, with their names in lower case.
    pub parameters: Vec<(String, String)>,
    /// What follows a `#`. A driver must refuse one that it does not know.
    pub fragment: Option<String>,
}

/// One host of a [`Url`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Host {
    /// A name, an address without brackets, or a socket's path, which starts with `/`.
    pub name: String,
    /// The port, if one was given.
    pub port: Option<u16>,
}

/// A fault in a URL. It names the part but does not quote it, as that may be a misplaced password.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("bad URL: {0}")]
pub struct UrlError(String);

impl UrlError {
    /// A fault that the driver found.
    pub fn new(problem: impl Into<String>) -> Self {
        Self(problem.into())
    }
}

impl Url {
    /// Splits a URL into its parts.
    pub fn parse(text: &str) -> Result<Self, UrlError> {
        if text.len() > LONGEST {
            return Err(UrlError(format!("it is longer than {LONGEST} bytes")));
        }
        let text = unwrap(text);
        let text = text.strip_prefix("jdbc:").filter(|rest| rest.contains("://")).unwrap_or(text);
        let is_scheme =
            |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c));
        let (scheme, rest) = match text.split_once(":/") {
            Some((name, rest)) if is_scheme(name) && rest.starts_with('/') => (name, &rest[1..]),
            // As in `unix:/run/redis.sock`.
            Some((name, _)) if name.ends_with("unix") => (name, &text[name.len() + 1..]),
            _ => ("", text),
        };
        let (login, rest) = split_login(rest)?;
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        // Read as a login, a mistyped scheme would lose the TLS that it asks for.
        if scheme.is_empty() && (password.starts_with('/') || login.contains("//")) {
            return Err(UrlError::new("the scheme is unclear; start the URL with it and `://`"));
        }
        let (rest, fragment) = match rest.split_once('#') {
            Some((rest, fragment)) => (rest, Some(fragment.into())),
            None => (rest, None),
        };
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (hosts, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        // Read as a database, these parameters would be lost, TLS among them.
        if path.contains('=') && !hosts.is_empty() {
            return Err(UrlError::new("the path has a `=`; parameters follow a `?`"));
        }

        let unless_empty = |text: String| (!text.is_empty()).then_some(text);
        let parameters = query.split('&').filter(|pair| !pair.is_empty()).map(|pair| {
            let lone = || UrlError::new("a parameter has no `=`; write `&` in a value as %26");
            let (name, value) = pair.split_once('=').ok_or_else(lone)?;
            if swallows_parameter(name, value) {
                return Err(UrlError::new(
                    "parameters are separated by `&`; in a value, write `?` as %3F, `;` as %3B \
                     and a space as %20",
                ));
            }
            Ok((
                decode(name.trim(), "parameter")?.to_lowercase(),
                decode(value.trim(), "parameter")?,
            ))
        });
        Ok(Self {
            scheme: scheme.to_ascii_lowercase(),
            user: unless_empty(decode(user, "user")?),
            password: unless_empty(decode(password, "password")?),
            hosts: hosts.split_terminator(',').map(parse_host).collect::<Result<_, _>>()?,
            path: decode(path.trim_end_matches('/'), "path")?,
            parameters: parameters.collect::<Result<_, _>>()?,
            fragment,
        })
    }
}

/// Whether a wrong separator seems to have made a later parameter part of this value. Passwords
/// and lists of options may look so by right, and are doubted only where TLS would be lost.
fn swallows_parameter(name: &str, value: &str) -> bool {
    let value = value.to_lowercase();
    let names_after = |separators| {
        value.split(separators).skip(1).filter_map(|rest| Some(rest.split_once('=')?.0))
    };
    let is_of_tls = |name: &str| name.contains("ssl") || name.contains("tls");
    names_after(&['?', ';', ',', ' ', '\t', '\n'][..]).any(is_of_tls)
        || (!is_password(name) && names_after(&['?', ';']).next().is_some())
}

fn is_password(parameter: &str) -> bool {
    parameter.to_lowercase().contains("pass")
}

/// Strips what files and shells leave around a value.
fn unwrap(text: &str) -> &str {
    const QUOTES: &[char] = &['"', '\'', '`', '“', '”', '‘', '’'];
    let text = unassign(text.trim_start_matches('\u{feff}').trim());
    let (bare, was_opened) = (text.trim_start_matches(QUOTES), text.starts_with(QUOTES));
    // A lone quote at the end may belong to a password among the parameters.
    match bare.strip_suffix(QUOTES) {
        Some(closed) if was_opened || !bare.contains('?') => unassign(closed.trim()),
        _ => unassign(bare.trim()),
    }
}

/// The value of a line such as `export REDIS_URL=redis://host`.
fn unassign(text: &str) -> &str {
    let is_name = |name: &str| name.trim().chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    match text.strip_prefix("export ").unwrap_or(text).split_once('=') {
        Some((name, value)) if is_name(name) && value.contains("://") => value.trim(),
        _ => text,
    }
}

fn split_login(text: &str) -> Result<(&str, &str), UrlError> {
    let Some((login, rest)) = text.rsplit_once('@').filter(|_| !text.starts_with('/')) else {
        return Ok(("", text));
    };
    // Guessing wrong would send the password to a host that the path or the query names.
    let has_query = login.split_once('?').is_some_and(|(_, after)| after.contains('='));
    let user = login.split(':').next().unwrap_or(login);
    let has_second_host = login
        .split_once(':')
        .and_then(|(_, password)| password.split_once('@'))
        .is_some_and(|(_, after)| after.contains(['/', '?']));
    if has_second_host || has_query || user.contains('/') {
        return Err(UrlError::new(
            "it is unclear which `@` ends the password; write the others, in parameters too, as %40, and `?` in a password as %3F",
        ));
    }
    Ok((login, rest))
}

fn parse_host(text: &str) -> Result<Host, UrlError> {
    let text = text.trim();
    let (name, port) = match text.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some((address, rest)) => (address, rest.strip_prefix(':').unwrap_or(rest)),
        None if text.matches(':').count() > 1 => {
            return Err(UrlError::new("the host has several `:`; write an IPv6 address as [::1]"));
        }
        None => text.split_once(':').unwrap_or((text, "")),
    };
    if name.is_empty() || !name.chars().all(|c| c.is_alphanumeric() || "-._:%".contains(c)) {
        return Err(UrlError::new(
            "the host is missing, or has a character that no host name has; \
             the form is scheme://user:password@host:port/database",
        ));
    }
    let port = match port.parse() {
        _ if port.is_empty() => None,
        Ok(port @ 1..) => Some(port),
        _ => return Err(UrlError::new("the port is not a number from 1 to 65535")),
    };
    let is_socket = name.get(..3).is_some_and(|start| start.eq_ignore_ascii_case("%2F"));
    Ok(Host { name: if is_socket { decode(name, "host")? } else { name.into() }, port })
}

fn decode(text: &str, part: &str) -> Result<String, UrlError> {
    let decoded = percent_decode_str(text).decode_utf8().map(Into::into);
    decoded.map_err(|_| UrlError(format!("the {part} has a bad %-escape; write `%` itself as %25")))
}

impl fmt::Debug for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Url")
            .field("scheme", &self.scheme)
            .field("hosts", &self.hosts)
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scheme_survives_what_surrounds_a_url() {
        for text in [
            "REDIS_URL=rediss://u:secret@h",
            "export URL = \"rediss://u:secret@h\"\n",
            "'URL=rediss://u:secret@h'",
            "\"rediss://u:secret@h",
            "rediss://u:secret@h'",
            "“rediss://u:secret@h”",
        ] {
            assert_eq!(Url::parse(text), Url::parse("rediss://u:secret@h"), "{text}");
        }
    }

    #[test]
    fn url_that_may_have_asked_for_tls_is_not_read_as_one_that_did_not() {
        for text in [
            "rediss:/u:secret@h",
            "rediss//u:secret@h",
            "rediss;//u:secret@h",
            "url: rediss://u:secret@h",
            "<rediss://u:secret@h",
            "redis-cli --tls -u redis://u:secret@h",
            "mysql://u:secret@h/db&ssl-mode=REQUIRED",
            "mysql://u:secret@h/db;useSSL=true",
            "mysql://u:secret@h/db?useUnicode=true;useSSL=true",
            "postgres://u:secret@h/db?schema=public?sslmode=require",
            "postgres://u:secret@h/db?application_name=x sslmode=require",
            "redis://h?password=secret?ssl=true",
        ] {
            assert!(!Url::parse(text).unwrap_err().to_string().contains("secret"), "{text}");
        }
    }

    #[test]
    fn only_a_password_or_a_list_of_options_may_look_like_parameters() {
        for (query, is_read) in
            [("password=a;b=c", true), ("options=-c a=b -c d=e", true), ("name=a?db=2", false)]
        {
            assert_eq!(Url::parse(&format!("h?{query}")).is_ok(), is_read, "{query}");
        }
    }

    #[test]
    fn rest_of_a_password_is_not_quoted_as_a_parameter() {
        let url = Url::parse("h?password=ab&secret==").unwrap();
        let error = url.read_parameters(&[("password", ignore)], &mut ()).unwrap_err().to_string();
        assert!(error.contains("%26") && !error.contains("secret"), "{error}");
    }
}
