//! What the database's functions, views and triggers can do to a session, by the words that reach them.
//!
//! The remedies cost too much to use after every lease. So a pool reads the source of that code, follows
//! who uses whom, and applies a remedy to the leases whose statements have such a word. Schemas and
//! overloads are not told apart.

use std::hash::Hasher;

use rustc_hash::{FxHashMap, FxHashSet, FxHasher};
use tokio_postgres::SimpleQueryRow;

use crate::analysis::{BUILT_IN, Effects, is_among, words};

const WRITES: &str = "insert update delete merge truncate copy";
const DEFINITIONS: &str = "create alter drop grant revoke comment refresh reindex import";

#[derive(PartialEq)]
pub(crate) struct Code {
    by_word: FxHashMap<Node, Effects>,
    /// What any statement may reach, as through a policy or an operator.
    everywhere: Effects,
    /// What some statement may reach.
    pub(crate) anywhere: Effects,
    /// Those whose remedy the account has no right to.
    denied: Effects,
    /// False for the stand-in that serves until the catalogue has been read.
    pub(crate) is_settled: bool,
}

/// Something that runs code, or by which code is reached.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Node {
    Word(u64),
    Table(u64),
    Write,
    Commit,
    Definition,
    Everywhere,
}

/// Takes the rows of [`Search::QUERY`].
#[derive(Default)]
pub(crate) struct Search {
    effects: FxHashMap<Node, Effects>,
    users: FxHashMap<Node, Vec<Node>>,
    immutable: FxHashSet<Node>,
    /// What the database has, as opposed to the words that could name something.
    defined: Vec<Node>,
    denied: Effects,
}

impl Code {
    pub(crate) fn unread() -> Self {
        let anywhere = Effects::PREPARES | Effects::SEEDS | Effects::LINKS | Effects::SPOILS_PLANS;
        Self { everywhere: Effects::SETS_SCOPE, anywhere, is_settled: false, ..Self::unreadable() }
    }

    /// For a catalogue that is closed to the account, or too slow.
    pub(crate) fn unreadable() -> Self {
        let everywhere = Effects::SETS_SCOPE | Effects::PREPARES | Effects::SEEDS | Effects::LINKS;
        Self { everywhere, anywhere: everywhere, ..Search::default().finish("") }
    }

    /// Adds to a statement's `own` effects those of all that it may run.
    pub(crate) fn reach(&self, sql: &str, own: Effects) -> Effects {
        let named = words(sql).filter_map(|word| self.by_word.get(&Node::Word(hash(word))));
        let effects = named.fold(own | self.everywhere, |all, &more| all | more);
        let runs_any = effects.contains(Effects::RUNS_ANY) && self.is_settled;
        self.by_rights(if runs_any { effects | self.anywhere } else { effects })
    }

    fn by_rights(&self, effects: Effects) -> Effects {
        if effects.intersects(self.denied) {
            (effects - self.denied) | Effects::LASTS
        } else {
            effects
        }
    }
}

impl Search {
    /// Changes with whatever [`Self::QUERY`] reads, except for the names of tables and views.
    pub(crate) const CHECKSUM: &str = include_str!("code_checksum.sql");
    /// Gives a kind, a name and a source.
    pub(crate) const QUERY: &str = include_str!("code.sql");

    pub(crate) fn add(&mut self, row: &SimpleQueryRow) {
        let column = |at| row.try_get(at).ok().flatten().unwrap_or_default();
        let (kind, name, source) = (column(0), column(1), column(2));
        let name = words(name).next().map(hash);
        let node = match (kind, name) {
            ("no plpgsql", _) => return self.denied |= Effects::PREPARES | Effects::LINKS,
            ("no setseed", _) => return self.denied |= Effects::SEEDS,
            ("no dblink", _) => return self.denied |= Effects::LINKS,
            ("dblink", Some(name)) => return self.defined.push(Node::Word(name)),
            ("table", Some(name)) => {
                self.effects.insert(Node::Table(name), Effects::READS_STATE);
                return;
            }
            ("write", _) => Node::Write,
            ("commit", _) => Node::Commit,
            ("definition", _) => Node::Definition,
            (_, Some(name)) => Node::Word(name),
            (_, None) => Node::Everywhere,
        };
        let effects = match kind {
            "other language" => Effects::of_other_language(source),
            "own SQL" => Effects::of_shown_sql(source),
            _ => Effects::of_sql(source),
        };
        if effects.contains(Effects::LASTS) {
            tracing::warn!(
                function = column(1),
                "no cleaning undoes what a function keeps, so each lease that may call it costs a connection"
            );
        }
        *self.effects.entry(node).or_default() |= effects;
        if column(3) == "t" {
            self.immutable.insert(node);
        }
        self.defined.push(node);
        self.add_uses(node, source);
    }

    fn add_uses(&mut self, user: Node, source: &str) {
        // A table's name is the first word after `FROM`, or the second if it has a schema.
        let mut may_be_table = 0_u8;
        for word in words(source) {
            self.add_use(user, Node::Word(hash(word)));
            if may_be_table > 0 {
                self.add_use(user, Node::Table(hash(word)));
            }
            may_be_table =
                if is_among(word, "from join") { 2 } else { may_be_table.saturating_sub(1) };
        }
    }

    fn add_use(&mut self, user: Node, used: Node) {
        let users = self.users.entry(used).or_default();
        if users.last() != Some(&user) {
            users.push(user);
        }
    }

    /// `prepared` has the statements of the set-up, which an `EXECUTE` runs.
    pub(crate) fn finish(mut self, prepared: &str) -> Code {
        let nodes = |list| words(list).map(|word| Node::Word(hash(word)));
        nodes(WRITES).for_each(|word| self.add_use(word, Node::Write));
        nodes(DEFINITIONS).for_each(|word| self.add_use(word, Node::Definition));
        self.add_use(Node::Write, Node::Commit);
        self.add_uses(Node::Word(hash("execute")), prepared);
        for (names, effects) in BUILT_IN {
            nodes(names).for_each(|word| *self.effects.entry(word).or_default() |= effects);
        }
        self.spread();

        // That mattered only to the functions that claim to be immutable.
        self.effects.values_mut().for_each(|effects| effects.remove(Effects::READS_STATE));
        self.effects.retain(|_, effects| !effects.is_empty());
        let anywhere =
            self.defined.iter().filter_map(|node| self.effects.get(node)).copied().collect();
        let mut code = Code {
            everywhere: self.effects.get(&Node::Everywhere).copied().unwrap_or_default(),
            by_word: self.effects,
            anywhere,
            denied: self.denied,
            is_settled: true,
        };
        code.anywhere = code.by_rights(anywhere);
        code
    }

    /// Gives each node the effects of all that it uses.
    fn spread(&mut self) {
        let mut due: Vec<_> = self.effects.keys().copied().collect();
        while let Some(node) = due.pop() {
            let effects = self.effects.entry(node).or_default();
            if effects.contains(Effects::READS_STATE) && self.immutable.contains(&node) {
                *effects |= Effects::SPOILS_PLANS;
            }
            if effects.contains(Effects::SETS_SCOPE) && node == Node::Commit {
                *effects |= Effects::SETS_SCOPE_LATE;
            }
            let effects = *effects;
            for &user in self.users.get(&node).into_iter().flatten() {
                let known = self.effects.entry(user).or_default();
                if !known.contains(effects) {
                    *known |= effects;
                    due.push(user);
                }
            }
        }
    }
}

/// The server cuts a long name short, so only its start counts.
fn hash(word: &str) -> u64 {
    let mut hasher = FxHasher::default();
    word.bytes().take(60).for_each(|byte| hasher.write_u8(byte.to_ascii_lowercase()));
    hasher.finish()
}
