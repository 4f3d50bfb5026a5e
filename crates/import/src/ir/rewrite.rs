//! The walk that every pass shares.

use anyhow::Result;

use super::{Id, Net, Node};

/// Is given a node that has just been copied, and may build something with the same value.
pub type Rule = fn(&mut Net, Id) -> Option<Result<Id>>;

impl Net {
    /// A net with the same outputs, in which `rule` has had its say on each node. It sees its own earlier work.
    pub fn rewritten(&self, rule: Rule) -> Result<Self> {
        // What a rule leaves unread would count as a reader in the next pass.
        self.copy(rule)?.copy(|_, _| None)
    }

    /// For each node, how many live nodes and outputs read it.
    fn readers(&self) -> Vec<usize> {
        let mut readers = vec![0; self.nodes.len()];
        self.outputs.iter().for_each(|(_, x)| readers[x.0] += 1);
        self.indices.iter().for_each(|(_, x)| readers[x.0] += 1);
        for (index, node) in self.nodes.iter().enumerate().rev() {
            if readers[index] > 0 {
                node.inputs.iter().for_each(|x| readers[x.0] += 1);
            }
        }
        readers
    }

    fn copy(&self, rule: Rule) -> Result<Self> {
        let mut net = Self::default();
        let mut copies: Vec<Option<Id>> = Vec::new();
        for (node, readers) in self.nodes.iter().zip(self.readers()) {
            if readers == 0 {
                copies.push(None);
                continue;
            }
            net.module = node.module.clone();
            let copy = net.push(Node {
                inputs: node.inputs.iter().filter_map(|x| copies[x.0]).collect(),
                is_shared: false,
                ..node.clone()
            });
            let copy = rule(&mut net, copy).transpose()?.unwrap_or(copy);
            net.nodes[copy.0].is_shared |= readers > 1;
            copies.push(Some(copy));
        }
        net.outputs = kept(&self.outputs, &copies);
        net.indices = kept(&self.indices, &copies);
        net.stages = kept(&self.stages, &copies);
        Ok(net)
    }
}

/// Those of `labelled` that have a copy, with that copy.
fn kept<Label: Clone>(labelled: &[(Label, Id)], copies: &[Option<Id>]) -> Vec<(Label, Id)> {
    let copy = |(label, x): &(Label, Id)| Some((label.clone(), copies[x.0]?));
    labelled.iter().filter_map(copy).collect()
}
