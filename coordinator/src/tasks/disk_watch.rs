//! Measures the coordinator's disk now and then, and logs each warning about the pool when it begins to hold.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use muster_proto::api::WarningKind;
use muster_proto::space::DiskSpace;

use crate::pool::Pool;

const MEASURE_EVERY: Duration = Duration::from_secs(10);

/// Measures the disk once, and starts the task that goes on doing so.
pub async fn start(pool: &Arc<Pool>) {
    measure(pool).await;
    tokio::spawn(watch(pool.clone()));
}

async fn measure(pool: &Arc<Pool>) {
    let space = pool.blocking(|pool| Ok(DiskSpace::of(&pool.home.folder)?));
    pool.disks.own.send_replace(space.await.ok());
}

async fn watch(pool: Arc<Pool>) {
    let mut logged = BTreeSet::new();
    loop {
        // This fails only while the store does, which is logged where that is found.
        if let Ok(warnings) = pool.warnings().await {
            let earlier = std::mem::take(&mut logged);
            // A failed backup is logged each time that it is tried.
            for warning in warnings
                .into_iter()
                .filter(|it| it.kind != WarningKind::BackupFailed)
            {
                let subject = (warning.kind, warning.worker);
                if !earlier.contains(&subject) {
                    tracing::warn!("{}", warning.message);
                }
                logged.insert(subject);
            }
        }
        tokio::time::sleep(MEASURE_EVERY).await;
        measure(&pool).await;
    }
}
