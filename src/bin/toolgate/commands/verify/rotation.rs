//! Spreads a very large number of tools over the routes, so that each route has a bounded share.

/// The number of unrestricted tools up to which every one is called on every route.
pub(super) const MAX_UNROTATED_TOOL_COUNT: usize = 1000;

/// Returns the elements of `tool_indexes` for one route. Together the routes cover all of them.
pub(super) fn select_route_share(
    tool_indexes: &[usize],
    route_index: usize,
    route_count: usize,
) -> impl Iterator<Item = usize> {
    let tool_count = tool_indexes.len();
    let share_size = tool_count.div_ceil(route_count).max(MAX_UNROTATED_TOOL_COUNT).min(tool_count);
    let start = route_index * tool_count / route_count;
    tool_indexes.iter().copied().cycle().skip(start).take(share_size)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn every_tool_is_on_some_route_and_a_small_list_is_on_every_route() {
        for tool_count in [0, 1, 1000, 1001, 13_999, 14_001, 20_000] {
            let tool_indexes: Vec<_> = (0..tool_count).collect();
            let mut covered = BTreeSet::new();
            for route_index in 0..14 {
                let share: BTreeSet<_> =
                    select_route_share(&tool_indexes, route_index, 14).collect();
                assert!(share.len() >= tool_count.min(1000));
                covered.extend(share);
            }
            assert_eq!(covered.len(), tool_count);
        }
    }
}
