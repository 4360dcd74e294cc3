//! Ordering things that wait for each other: the Ripples of a Pond, and Ponds themselves.

/// Nodes `0..n`, each with the nodes that must come before it. It has no cycle.
#[derive(Debug)]
pub struct Graph {
    parents: Vec<Vec<usize>>,
    order: Vec<usize>,
}

impl Graph {
    /// Fails with a cycle, in which each node waits for the next and the last is the first again.
    pub fn new(parents: Vec<Vec<usize>>) -> Result<Self, Vec<usize>> {
        let mut order = Vec::new();
        let mut placed = vec![false; parents.len()];
        let mut entered = placed.clone();
        // A search with a stack of its own, since a chain may be thousands long.
        for root in 0..parents.len() {
            let mut path = vec![root];
            while let Some(&node) = path.last().filter(|_| !placed[root]) {
                entered[node] = true;
                let Some(&parent) = parents[node].iter().find(|&&parent| !placed[parent]) else {
                    placed[node] = true;
                    order.push(node);
                    path.pop();
                    continue;
                };
                if entered[parent]
                    && let Some(start) = path.iter().position(|&waiting| waiting == parent)
                {
                    return Err([&path[start..], &[parent]].concat());
                }
                path.push(parent);
            }
        }
        Ok(Self { parents, order })
    }

    /// The nodes that must come before `node`.
    pub fn parents(&self, node: usize) -> &[usize] {
        &self.parents[node]
    }

    /// Every node after its parents, and otherwise in the order given.
    pub fn order(&self) -> &[usize] {
        &self.order
    }

    /// Extends `marked` to all that comes after a marked node.
    pub fn with_descendants(&self, mut marked: Vec<bool>) -> Vec<bool> {
        for &node in &self.order {
            marked[node] = marked[node] || self.parents[node].iter().any(|&parent| marked[parent]);
        }
        marked
    }

    /// Extends `marked` to all that must come before a marked node.
    pub fn with_ancestors(&self, mut marked: Vec<bool>) -> Vec<bool> {
        for &node in self.order.iter().rev() {
            if marked[node] {
                self.parents[node].iter().for_each(|&parent| marked[parent] = true);
            }
        }
        marked
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parents_come_first_and_marks_spread_to_children() {
        let graph = Graph::new(vec![vec![2], vec![], vec![3], vec![]]).unwrap();
        assert_eq!(graph.order(), [3, 2, 0, 1]);
        assert_eq!(graph.with_descendants(vec![false, false, true, false]), [true, false, true, false]);
    }

    #[test]
    fn a_cycle_is_given_without_what_leads_to_it() {
        assert_eq!(Graph::new(vec![vec![1], vec![2], vec![1]]).unwrap_err(), [1, 2, 1]);
    }
}
