//! Reads `SHOW GRANTS` for the two rights that change what the driver does.

use mysql_async::Row;

use super::bytes;

#[derive(Default)]
pub(super) struct Grants(Vec<Grant>);

struct Grant {
    is_revoked: bool,
    rights: Vec<String>,
    /// A `LIKE` pattern, or `None` for all databases.
    database: Option<String>,
}

impl Grants {
    pub(super) fn read(rows: &[Row]) -> Self {
        let lines = rows.iter().filter_map(|row| bytes(row, 0)).map(String::from_utf8_lossy);
        Self(lines.filter_map(|line| Grant::parse(&line)).collect())
    }

    /// The server spares these accounts `init_connect`.
    pub(super) fn is_administrator(&self) -> bool {
        let mut global = self.0.iter().filter(|grant| grant.database.is_none());
        global.any(|grant| grant.has("SUPER") || grant.has("CONNECTION ADMIN"))
    }

    /// Without this right, MySQL lists no triggers, just as if there were none.
    pub(super) fn sees_triggers(&self, database: &[u8]) -> bool {
        let covers = |grant: &&Grant| {
            grant.database.as_ref().is_some_and(|like| is_like(database, like.as_bytes()))
        };
        let (revoked, granted): (Vec<_>, Vec<_>) =
            self.0.iter().filter(covers).partition(|grant| grant.is_revoked);
        let is_global = self.0.iter().any(|grant| grant.database.is_none() && grant.has("TRIGGER"));
        // Of several patterns that match, the server picks one, so each must have the right.
        let has_right = |grant: &&Grant| {
            granted.iter().any(|same| same.database == grant.database && same.has("TRIGGER"))
        };
        !revoked.iter().any(|grant| grant.has("TRIGGER"))
            && (is_global || (!granted.is_empty() && granted.iter().all(has_right)))
    }
}

impl Grant {
    /// `None` for a role, or a right on less than a database.
    fn parse(line: &str) -> Option<Self> {
        let (verb, rest) = line.split_once(' ')?;
        let (rights, rest) = rest.split_once(" ON ")?;
        let (scope, _) = rest.split_once(".* TO ").or(rest.split_once(".* FROM "))?;
        Some(Self {
            is_revoked: verb == "REVOKE",
            rights: rights.split(',').map(|right| right.trim().replace('_', " ")).collect(),
            database: (scope != "*").then(|| scope.trim_matches(['`', '"']).replace("``", "`")),
        })
    }

    fn has(&self, right: &str) -> bool {
        self.rights.iter().any(|own| own == right || own == "ALL PRIVILEGES")
    }
}

fn is_like(name: &[u8], pattern: &[u8]) -> bool {
    match (pattern, name) {
        ([b'%', rest @ ..], _) => (0..=name.len()).any(|skip| is_like(&name[skip..], rest)),
        ([b'\\', wanted, rest @ ..], [found, name @ ..]) => wanted == found && is_like(name, rest),
        ([wanted, rest @ ..], [found, name @ ..]) => {
            (*wanted == b'_' || wanted == found) && is_like(name, rest)
        }
        _ => pattern.is_empty() && name.is_empty(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn triggers_count_as_seen_only_where_a_grant_surely_shows_them() {
        for (lines, sees) in [
            ("GRANT SELECT, TRIGGER ON *.* TO `u`@`%`", true),
            ("GRANT USAGE ON *.* TO u\nGRANT ALL PRIVILEGES ON `my\\_%`.* TO u", true),
            ("GRANT SELECT ON `my_app`.* TO u\nGRANT TRIGGER ON `my_app`.* TO role", true),
            ("GRANT SELECT, INSERT ON `my_app`.* TO u\nGRANT TRIGGER ON `other`.* TO u", false),
            ("GRANT SELECT ON `my_app`.* TO u\nGRANT TRIGGER ON `my%`.* TO u", false),
            ("GRANT TRIGGER ON `my_app`.`t` TO u", false),
            ("GRANT TRIGGER ON *.* TO u\nREVOKE TRIGGER ON `my_app`.* FROM u", false),
        ] {
            let grants = Grants(lines.lines().filter_map(Grant::parse).collect());
            assert_eq!(grants.sees_triggers(b"my_app"), sees, "{lines}");
        }
    }
}
