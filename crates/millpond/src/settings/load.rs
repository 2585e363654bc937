//! Reads [`Settings`] as people write them. Derived code would not name the key of a bad value,
//! nor take `max-size` and `MAX_SIZE` alike.

use std::fmt;
use std::time::Duration;

use serde::de::{self, Deserialize, Deserializer, MapAccess, Visitor};

use super::{Settings, with_settings};

macro_rules! read_fields {
    ($($(#[$doc:meta])* $key:ident($argument:ty): $type:ty = $default:expr,)*) => {
        const KEYS: &[&str] = &[$(stringify!($key)),*];

        fn set(settings: &mut Settings, key: &str, text: &str) -> Result<(), String> {
            match key {
                $(stringify!($key) => settings.$key = FromText::from_text(text)?,)*
                _ => return Err(format!("unknown setting, expected one of: {}", KEYS.join(", "))),
            }
            Ok(())
        }
    };
}
with_settings!(read_fields);

impl<'de> Deserialize<'de> for Settings {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(SettingsVisitor)
    }
}

struct SettingsVisitor;

impl<'de> Visitor<'de> for SettingsVisitor {
    type Value = Settings;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a table of pool settings")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Settings, A::Error> {
        let mut settings = Settings::default();
        let mut seen = Vec::new();
        while let Some(written) = map.next_key::<String>()? {
            let fault = |problem: String| de::Error::custom(format!("`{written}`: {problem}"));
            let key = written.trim().to_ascii_lowercase().replace('-', "_");
            if seen.contains(&key) {
                return Err(fault("set twice".into()));
            }
            let Text(text) = map.next_value().map_err(|error| fault(error.to_string()))?;
            set(&mut settings, &key, text.trim()).map_err(fault)?;
            seen.push(key);
        }
        Ok(settings)
    }
}

/// A string or a number: files have both, and environment variables only strings.
struct Text(String);

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(TextVisitor).map(Text)
    }
}

struct TextVisitor;

impl Visitor<'_> for TextVisitor {
    type Value = String;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a whole number or a string")
    }

    fn visit_str<E>(self, text: &str) -> Result<String, E> {
        Ok(text.into())
    }

    fn visit_i64<E>(self, number: i64) -> Result<String, E> {
        Ok(number.to_string())
    }

    fn visit_u64<E>(self, number: u64) -> Result<String, E> {
        Ok(number.to_string())
    }
}

trait FromText: Sized {
    fn from_text(text: &str) -> Result<Self, String>;
}

impl FromText for String {
    fn from_text(text: &str) -> Result<Self, String> {
        Ok(text.into())
    }
}

impl<T: FromText> FromText for Option<T> {
    fn from_text(text: &str) -> Result<Self, String> {
        T::from_text(text).map(Some)
    }
}

impl FromText for usize {
    fn from_text(text: &str) -> Result<Self, String> {
        text.replace('_', "").parse().map_err(|_| format!("{text:?} is not a count, such as 16"))
    }
}

impl FromText for Duration {
    fn from_text(text: &str) -> Result<Self, String> {
        // Lower case, or humantime reads "30M" as thirty months.
        match text.to_lowercase().as_str() {
            "never" => Ok(Duration::MAX),
            span => humantime::parse_duration(span).map_err(|_| {
                format!(r#"{text:?} is not a time with a unit, such as "500ms", "3s" or "never""#)
            }),
        }
    }
}
