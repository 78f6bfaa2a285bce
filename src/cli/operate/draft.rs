//! The configuration as `setup` edits it. A key is `name` or `section.name`.

use std::path::{self, Path};

use toml::{Table, Value};

use crate::cli::Failure;

pub struct Draft(pub Table);

impl Draft {
    pub fn get(&self, key: &str) -> Option<&Value> {
        match key.split_once('.') {
            Some((section, name)) => self.0.get(section)?.get(name),
            None => self.0.get(key),
        }
    }

    /// With no value, leaves the key as it is.
    pub fn set(&mut self, key: &str, value: Option<impl Into<Value>>) {
        let Some(value) = value else { return };
        let (table, name) = match key.split_once('.') {
            Some((section, name)) => {
                (self.0.entry(section).or_insert(Table::new().into()).as_table_mut(), name)
            }
            None => (Some(&mut self.0), key),
        };
        if let Some(table) = table {
            table.insert(name.into(), value.into());
        }
    }

    /// Absolute, since a relative path in the file would start from another folder.
    pub fn set_path(&mut self, key: &str, file: Option<&Path>) -> Result<(), Failure> {
        let Some(file) = file else { return Ok(()) };
        let absolute = path::absolute(file).map_err(|error| {
            Failure::usage(format_args!("`{}` is not a path: {error}", file.display()))
        })?;
        self.set(key, Some(absolute.to_string_lossy().as_ref()));
        Ok(())
    }

    pub fn fill(&mut self, key: &str, default: &str) {
        self.set(key, self.get(key).is_none().then_some(default));
    }

    pub fn unset(&mut self, section: &str, names: &[&str]) {
        if let Some(Value::Table(table)) = self.0.get_mut(section) {
            table.retain(|name, _| !names.contains(&name));
        }
    }
}
