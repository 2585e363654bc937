//! Reads a URL's parameters by a driver's table.

use super::{Url, UrlError, is_password};

/// One row of a driver's table: the spellings of a parameter, separated by white space, and what
/// to do with its value. The error completes the sentence "`name` ...", and never quotes the value.
///
/// Letter case, `-` and `_` do not count in a name.
pub type Parameter<T> = (&'static str, fn(&mut T, &str) -> Result<(), &'static str>);

impl Url {
    /// Applies each parameter to `target`.
    ///
    /// ```
    /// use millpond_driver::{Parameter, Url, flag, ignore};
    ///
    /// const TABLE: &[Parameter<bool>] =
    ///     &[("ssl use_ssl", |tls, value| flag(value).map(|on| *tls = on)), ("family", ignore)];
    /// let mut tls = false;
    /// Url::parse("host?useSSL=true&family=0")?.read_parameters(TABLE, &mut tls)?;
    /// assert!(tls);
    /// let typo = Url::parse("host?sssl=1")?.read_parameters(TABLE, &mut tls).unwrap_err();
    /// assert!(typo.to_string().contains("did you mean `ssl`?"));
    /// # Ok::<_, millpond_driver::UrlError>(())
    /// ```
    ///
    /// # Errors
    /// If one is unknown, has a bad value, or is given twice with different values.
    pub fn read_parameters<T>(
        &self,
        table: &[Parameter<T>],
        target: &mut T,
    ) -> Result<(), UrlError> {
        let spellings = || {
            table.iter().flat_map(|row| row.0.split_whitespace().map(|spelling| (spelling, row.1)))
        };
        let mut seen = std::collections::HashMap::new();
        for (index, (name, value)) in self.parameters.iter().enumerate() {
            let (key, fault) = (plain(name), |problem| UrlError(format!("`{name}` {problem}")));
            let Some((_, apply)) = spellings().find(|(spelling, _)| plain(spelling) == key) else {
                let distance = |spelling: &&str| strsim::osa_distance(&plain(spelling), &key);
                let nearest = spellings().map(|(spelling, _)| spelling).min_by_key(distance);
                let hint = nearest.map_or(String::new(), |it| format!("; did you mean `{it}`?"));
                let follows_password = index > 0 && is_password(&self.parameters[index - 1].0);
                return Err(UrlError(match follows_password {
                    true => format!(
                        "the parameter after the password (in which `&` is written %26) is unknown{hint}"
                    ),
                    false => format!("the parameter `{name}` is unknown{hint}"),
                }));
            };
            if seen.insert(key, value).is_some_and(|earlier| earlier != value) {
                return Err(fault("is given twice"));
            }
            apply(target, value).map_err(fault)?;
        }
        Ok(())
    }
}

fn plain(name: &str) -> String {
    name.to_lowercase().replace(['-', '_'], "")
}

/// Reads a yes or a no, for a [`Parameter`].
pub fn flag(value: &str) -> Result<bool, &'static str> {
    match &*value.to_lowercase() {
        "true" | "1" | "yes" | "on" => Ok(true),
        "false" | "0" | "no" | "off" => Ok(false),
        _ => Err("is not true or false"),
    }
}

/// The action for a [`Parameter`] that matters only to another language's client.
pub fn ignore<T>(_: &mut T, _: &str) -> Result<(), &'static str> {
    Ok(())
}
