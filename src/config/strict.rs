//! A deserializer adapter that rejects the input that serde's derived code accepts silently.
//!
//! Derived code reads `null` as an absent value, reads a list as a struct, and keeps the last of
//! two equal map keys. In a policy, each of those could remove a rule.

use std::collections::HashSet;
use std::fmt;

use serde::de::value::BorrowedStrDeserializer;
use serde::de::{
    Deserialize, DeserializeSeed, Deserializer, Error, IntoDeserializer, MapAccess, SeqAccess,
    Visitor,
};

use super::error::describe_unknown_name;

type Names = &'static [&'static str];

/// Deserializes `T` by the rules of the configuration schema. Use it with
/// `#[serde(deserialize_with)]` for tables of your own. Enums must have unit variants only.
///
/// # Errors
///
/// Fails where `T` does, and on `null`, a duplicate key, or a list in place of a table. An unknown
/// key or enum variant fails with a suggestion.
pub fn deserialize_strict<'de, T, D>(deserializer: D) -> Result<T, D::Error>
where
    T: Deserialize<'de>,
    D: Deserializer<'de>,
{
    T::deserialize(Strict(deserializer))
}

/// Wraps a deserializer, a seed or a list, so that nested values are also deserialized strictly.
struct Strict<T>(T);

impl<'de, D: Deserializer<'de>> Deserializer<'de> for Strict<D> {
    type Error = D::Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        self.0.deserialize_any(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _name: &'static str,
        visitor: V,
    ) -> Result<V::Value, D::Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        self.0.deserialize_any(ListVisitor(visitor))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        self.0.deserialize_map(TableVisitor { visitor, known_keys: None })
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        fields: Names,
        visitor: V,
    ) -> Result<V::Value, D::Error> {
        self.0.deserialize_struct(name, fields, TableVisitor { visitor, known_keys: Some(fields) })
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _name: &'static str,
        variants: Names,
        visitor: V,
    ) -> Result<V::Value, D::Error> {
        let name = String::deserialize(self.0)?;
        let variant = find_name("value", &name, variants)?;
        visitor.visit_enum(variant.into_deserializer())
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf unit
        unit_struct tuple tuple_struct identifier ignored_any
    }
}

impl<'de, S: DeserializeSeed<'de>> DeserializeSeed<'de> for Strict<S> {
    type Value = S::Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<S::Value, D::Error> {
        self.0.deserialize(Strict(deserializer))
    }
}

impl<'de, A: SeqAccess<'de>> SeqAccess<'de> for Strict<A> {
    type Error = A::Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, A::Error> {
        self.0.next_element_seed(Strict(seed))
    }
}

struct ListVisitor<V>(V);

impl<'de, V: Visitor<'de>> Visitor<'de> for ListVisitor<V> {
    type Value = V::Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list in [square brackets]")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, elements: A) -> Result<V::Value, A::Error> {
        self.0.visit_seq(Strict(elements))
    }

    fn visit_map<A: MapAccess<'de>>(self, _entries: A) -> Result<V::Value, A::Error> {
        Err(A::Error::custom(
            "expected a list, found a table; in TOML, write the name of a list of tables in \
             double brackets, as in [[upstream]]",
        ))
    }
}

struct TableVisitor<V> {
    visitor: V,
    /// The fields of a struct, or `None` for a map.
    known_keys: Option<Names>,
}

impl<'de, V: Visitor<'de>> Visitor<'de> for TableVisitor<V> {
    type Value = V::Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a table")
    }

    fn visit_map<A: MapAccess<'de>>(self, entries: A) -> Result<V::Value, A::Error> {
        let known_keys = self.known_keys;
        self.visitor.visit_map(TableAccess { entries, known_keys, seen_keys: HashSet::new() })
    }
}

struct TableAccess<A> {
    entries: A,
    known_keys: Option<Names>,
    seen_keys: HashSet<String>,
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for TableAccess<A> {
    type Error = A::Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, A::Error> {
        let Self { entries, known_keys, seen_keys } = self;
        entries.next_key_seed(KeySeed { seed, known_keys: *known_keys, seen_keys })
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, A::Error> {
        self.entries.next_value_seed(Strict(seed))
    }
}

/// Validates a key while the format is reading it, so that an error gets the key's position.
struct KeySeed<'a, S> {
    seed: S,
    known_keys: Option<Names>,
    seen_keys: &'a mut HashSet<String>,
}

impl<'de, S: DeserializeSeed<'de>> DeserializeSeed<'de> for KeySeed<'_, S> {
    type Value = S::Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<S::Value, D::Error> {
        let key = String::deserialize(deserializer)?;
        if !self.seen_keys.insert(key.clone()) {
            return Err(D::Error::custom(format!("duplicate key {key:?}; merge the two values")));
        }
        match self.known_keys {
            Some(known_keys) => {
                let field = find_name("key", &key, known_keys)?;
                self.seed.deserialize(BorrowedStrDeserializer::new(field))
            }
            None => self.seed.deserialize(key.into_deserializer()),
        }
    }
}

fn find_name<E: Error>(noun: &str, name: &str, known_names: Names) -> Result<&'static str, E> {
    let found = known_names.iter().copied().find(|known| *known == name);
    found.ok_or_else(|| E::custom(describe_unknown_name(noun, name, known_names)))
}
