//! Getting jobs to workers and their results into the database. On a farm, most of it runs on the leader.

pub(crate) mod feed;
pub(crate) mod leader;
pub(crate) mod quota_shares;
pub(crate) mod recorder;
pub(crate) mod registry;
pub(crate) mod release;
pub(crate) mod run_locks;
pub(crate) mod worker_requests;
