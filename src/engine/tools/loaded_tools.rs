//! Tracks the deferred tools whose definitions the model has received. Authorization never reads
//! this state.

use std::collections::HashMap;

use crate::engine::plan::ToolPlan;
use crate::engine::record::LoadMethod;

/// The loaded tools of a conversation, by catalog index.
#[derive(Debug, Clone, Default)]
pub(crate) struct LoadedTools {
    methods: HashMap<usize, LoadMethod, foldhash::fast::RandomState>,
    /// The tools that were appended to the upstream tool list, oldest first.
    pub(crate) declared: Vec<usize>,
    /// If set, records every call of [`Self::add_by_index`], for replay on another instance.
    pub(crate) log: Option<Vec<(usize, LoadMethod)>>,
}

impl LoadedTools {
    pub(crate) fn get_method(&self, index: usize) -> Option<LoadMethod> {
        self.methods.get(&index).copied()
    }

    /// Records a load, and returns whether it changes the upstream tool list.
    pub(crate) fn add_by_index(
        &mut self,
        plan: &ToolPlan,
        index: usize,
        method: LoadMethod,
    ) -> bool {
        if let Some(log) = &mut self.log {
            log.push((index, method));
        }
        if !plan.is_deferred(index) || self.get_method(index) == Some(LoadMethod::Declared) {
            return false;
        }
        self.methods.insert(index, method);
        if method != LoadMethod::Declared {
            return false;
        }
        self.declared.push(index);
        // At the provider's tool limit, the oldest tool is evicted. A call to it loads it again.
        if self.declared.len() > plan.remaining_tool_capacity {
            let evicted_index = self.declared.remove(0);
            self.methods.remove(&evicted_index);
        }
        true
    }

    /// Records a load of the tool `name`, if the request still declares it.
    pub(crate) fn add_by_name(&mut self, plan: &ToolPlan, name: &str, method: LoadMethod) {
        if let Some((index, _)) = plan.catalog.get_by_name(name) {
            self.add_by_index(plan, index, method);
        }
    }

    /// Returns the loads by tool name, in an order that reproduces the same tool list.
    pub(crate) fn to_named_loads(&self, plan: &ToolPlan) -> Vec<(String, LoadMethod)> {
        let mut undeclared: Vec<usize> = self
            .methods
            .iter()
            .filter(|(_, method)| **method != LoadMethod::Declared)
            .map(|(index, _)| *index)
            .collect();
        undeclared.sort_unstable();
        let to_named_load = |index: &usize| {
            let name = plan.catalog.get(*index)?.tool.name();
            Some((name.to_owned(), self.get_method(*index)?))
        };
        self.declared.iter().chain(&undeclared).filter_map(to_named_load).collect()
    }
}
