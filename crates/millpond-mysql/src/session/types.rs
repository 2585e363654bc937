//! MySQL fits a prepared statement to the types of the parameters that it meets, and stays that
//! way: after `2.5`, `SELECT ? + 1` gives a float for `'4'` too. So each mix of types gets a
//! statement of its own.

use mysql_async::{Params, Value};

/// For each parameter, a bit for each type that it has had.
#[derive(Clone, Hash)]
pub(crate) struct Types {
    bits: Vec<u8>,
    /// A write stores a `NULL` alike whatever its type, and rows have them in any pattern.
    ignores_nulls: bool,
}

impl Types {
    pub(crate) fn of(batch: &[Params], is_write: bool) -> Self {
        let mut bits = Vec::new();
        let mut add = |(place, value): (usize, &Value)| {
            bits.resize(bits.len().max(place + 1), 0);
            bits[place] |= bit(value);
        };
        for params in batch {
            match params {
                Params::Empty => {}
                Params::Positional(values) => values.iter().enumerate().for_each(&mut add),
                Params::Named(named) => {
                    let mut named: Vec<_> = named.iter().collect();
                    named.sort_unstable_by_key(|&(name, _)| name);
                    named.into_iter().map(|(_, value)| value).enumerate().for_each(&mut add);
                }
            }
        }
        Self { bits, ignores_nulls: is_write }
    }

    /// Takes the other's types in, unless they conflict with these.
    pub(super) fn absorb(&mut self, other: &Self) -> bool {
        let agree = |(&own, &other): (&u8, &u8)| {
            own == other || (self.ignores_nulls && own.min(other) == 0)
        };
        let agrees =
            self.bits.len() == other.bits.len() && self.bits.iter().zip(&other.bits).all(agree);
        if agrees {
            self.bits.iter_mut().zip(&other.bits).for_each(|(own, other)| *own |= other);
        }
        agrees
    }
}

fn bit(value: &Value) -> u8 {
    match value {
        Value::NULL => 0,
        Value::Bytes(_) => 1,
        Value::Int(_) => 2,
        Value::UInt(_) => 4,
        Value::Float(_) => 8,
        Value::Double(_) => 16,
        Value::Date(..) => 32,
        Value::Time(..) => 64,
    }
}
