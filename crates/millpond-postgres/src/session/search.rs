//! Works out the database's [`Code`] from the catalogue: who uses whom, and what each does itself.

use rustc_hash::{FxHashMap, FxHashSet};
use tokio_postgres::SimpleQueryRow;

use super::code::{Code, WRITES, hash};
use crate::analysis::{BUILT_IN, Effects, is_among, statements_words, words};

const DEFINITIONS: &str = "create alter drop grant revoke comment refresh reindex import";

/// Something that runs code, or by which code is reached. The numbers are the hashes of names.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Node {
    /// A function or a view.
    Named(u64),
    Read(u64),
    Written(u64),
    /// The commit of a write to that table.
    Committed(u64),
    /// A write to a table whose name is not known.
    AnyWrite,
    /// A statement that fires event triggers.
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
    defined: FxHashMap<Node, String>,
}

impl Search {
    /// Changes with whatever [`Self::QUERY`] reads, except for the names of tables and views.
    pub(crate) const CHECKSUM: &str = include_str!("search_checksum.sql");
    /// Gives a kind, a name, a source, and whether that claims to be immutable.
    pub(crate) const QUERY: &str = include_str!("search.sql");

    pub(crate) fn add(&mut self, row: &SimpleQueryRow) {
        let column = |at| row.try_get(at).ok().flatten().unwrap_or_default();
        let (kind, name, source) = (column(0), column(1), column(2));
        let node = match (kind, words(name).next().map(hash)) {
            ("definition", _) => Node::Definition,
            (_, None) => Node::Everywhere,
            ("table", Some(name)) => Node::Read(name),
            ("write", Some(name)) => Node::Written(name),
            ("commit", Some(name)) => Node::Committed(name),
            (_, Some(name)) => Node::Named(name),
        };
        *self.effects.entry(node).or_default() |= match kind {
            "table" => Effects::READS_STATE,
            "other language" => Effects::of_other_language(source),
            "own SQL" => Effects::of_shown_sql(source),
            _ => Effects::of_sql(source),
        };
        if column(3) == "t" {
            self.immutable.insert(node);
        }
        match node {
            Node::Written(_) => self.add_use(Node::AnyWrite, node),
            Node::Committed(name) => {
                self.add_use(Node::Written(name), node);
                self.add_use(Node::AnyWrite, node);
            }
            _ => {}
        }
        self.defined.entry(node).or_insert_with(|| name.into());
        if kind == "other language" {
            self.add_uses(node, &words(source).collect::<Vec<_>>());
        } else {
            statements_words(source).for_each(|words| self.add_uses(node, &words));
        }
    }

    /// `words` are those of one statement.
    fn add_uses(&mut self, user: Node, words: &[&str]) {
        let (writes, mut reads) = (words.iter().any(|word| is_among(word, WRITES)), false);
        for &word in words {
            let name = hash(word);
            self.add_use(user, Node::Named(name));
            if reads {
                self.add_use(user, Node::Read(name));
            }
            if writes {
                // That word is what remains of a `%I`, which could be any table.
                self.add_use(user, if word == "I" { Node::AnyWrite } else { Node::Written(name) });
            }
            reads |= is_among(word, "from table");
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
        let named = |list| words(list).map(|word| Node::Named(hash(word)));
        named(DEFINITIONS).for_each(|word| self.add_use(word, Node::Definition));
        // `CASCADE` goes on to tables that the statement does not name.
        self.add_use(Node::Written(hash("cascade")), Node::AnyWrite);
        self.add_uses(Node::Named(hash("execute")), &words(prepared).collect::<Vec<_>>());
        for (names, effects) in BUILT_IN {
            named(names).for_each(|word| *self.effects.entry(word).or_default() |= effects);
        }
        self.spread();

        let (mut code, mut closing) = (Code::default(), Vec::new());
        for (node, effects) in self.effects {
            // That mattered only to the functions that claim to be immutable.
            let effects = effects - Effects::READS_STATE;
            match node {
                _ if effects.is_empty() => continue,
                Node::Named(name) => _ = code.named.insert(name, effects),
                Node::Written(name) => _ = code.written.insert(name, effects),
                Node::Everywhere => code.everywhere = effects,
                _ => {}
            }
            if let Some(name) = self.defined.get(&node) {
                code.anywhere |= effects;
                closing.extend(effects.contains(Effects::LASTS).then_some(name));
            }
        }
        if !closing.is_empty() {
            tracing::warn!(
                examples = ?&closing[..closing.len().min(5)],
                "no cleaning undoes what some functions or triggers leave, so each lease that may \
                 run them costs a connection"
            );
        }
        code
    }

    /// Gives each node the effects of all that it uses.
    fn spread(&mut self) {
        let mut due: Vec<_> = self.effects.keys().copied().collect();
        while let Some(node) = due.pop() {
            let effects = self.effects.entry(node).or_default();
            match node {
                Node::Named(_)
                    if effects.contains(Effects::READS_STATE) && self.immutable.contains(&node) =>
                {
                    *effects |= Effects::SPOILS_PLANS;
                }
                Node::Committed(_) if effects.contains(Effects::SETS_SCOPE) => {
                    *effects |= Effects::SETS_SCOPE_LATE;
                }
                _ => {}
            }
            // An immutable function cannot write, even if it has the word.
            let gives_result = matches!(node, Node::Named(_) | Node::Read(_));
            let effects = if gives_result { *effects } else { *effects - Effects::READS_STATE };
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
