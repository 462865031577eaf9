//! Walking one agent's jobs in the run's shuffled order, a case's repeats together.

use evalfarm_model::keys::key;
use evalfarm_traces::{Chunk, Plan, Storage};
use roaring::RoaringTreemap;

use super::outstanding::Ticket;
use crate::Result;

/// A step counts each repeat of each case, whether or not this agent runs it.
pub struct Walk<'a> {
    pub storage: &'a Storage,
    pub folder: &'a str,
    pub plan: &'a Plan,
    pub agent: usize,
    pub finished: &'a RoaringTreemap,
}

pub fn last_step(plan: &Plan) -> u64 {
    plan.cases * u64::from(plan.spec.repeats)
}

impl Walk<'_> {
    /// Up to `most` unfinished jobs within `steps`, and the step to go on from.
    pub async fn open_jobs(
        &self,
        steps: std::ops::Range<u64>,
        most: usize,
    ) -> Result<(Vec<Ticket>, u64)> {
        let (spec, numbering) = (&self.plan.spec, self.plan.spec.numbering());
        let (mut tickets, mut step) = (Vec::new(), steps.start);
        let mut chunk: Option<std::sync::Arc<Chunk>> = None;
        while step < steps.end && tickets.len() < most {
            let position = step / numbering.repeats;
            let holding = match chunk.take().filter(|chunk| chunk.contains(position)) {
                Some(chunk) => chunk,
                None => self.storage.chunk(self.folder, self.plan, position).await?,
            };
            let case = chunk.insert(holding).case(position)?;
            let case_end = ((position + 1) * numbering.repeats).min(steps.end);
            if !spec.runs_case(self.agent, &case) {
                step = case_end;
            }
            // A gate's fresh trials hold a case once for each agent, so its id names it and not its position.
            let turn = spec.takes_turns(case.scenario).then(|| key(&[&case.id]));
            while step < case_end && tickets.len() < most {
                let job =
                    numbering.job(case.ordinal, self.agent, (step % numbering.repeats) as u32);
                if !self.finished.contains(job) {
                    tickets.push(Ticket {
                        job,
                        position,
                        scenario: case.scenario,
                        turn,
                        ..Ticket::default()
                    });
                }
                step += 1;
            }
        }
        Ok((tickets, step))
    }
}
