//! The flags that say where a pool keeps its large files.

use muster_coordinator::BlobPlace;
use muster_net::s3::Place;
use muster_proto::Refusal;

/// The region of a store that was given none. It is also the one that most stores other than Amazon's expect.
const DEFAULT_REGION: &str = "us-east-1";

#[derive(clap::Args)]
#[command(next_help_heading = "Large files")]
pub struct BlobArgs {
    /// Keep them in s3://BUCKET/PREFIX, with the keys in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. `folder` brings them back [default: a folder in the home]
    #[arg(long, env = "MUSTER_BLOBS", value_name = "PLACE")]
    blobs: Option<String>,
    /// The URL of the S3 store [default: AWS_ENDPOINT_URL_S3, AWS_ENDPOINT_URL, or Amazon's]
    #[arg(long, value_name = "URL", requires = "blobs")]
    s3_endpoint: Option<String>,
    /// The region of the bucket [default: AWS_REGION, AWS_DEFAULT_REGION, or us-east-1]
    #[arg(long, value_name = "NAME", requires = "blobs")]
    s3_region: Option<String>,
}

/// Returns a flag's value, or else that of the first of two variables which is set.
fn or_variables(flag: Option<&String>, variables: [&str; 2]) -> Option<String> {
    let value_of = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    flag.cloned()
        .or_else(|| variables.into_iter().find_map(value_of))
}

impl BlobArgs {
    /// Returns the place that the flags and the standard variables name.
    pub fn place(&self) -> Result<BlobPlace, Refusal> {
        let url = match self.blobs.as_deref() {
            None | Some("") => return Ok(BlobPlace::Unstated),
            Some("folder") => return Ok(BlobPlace::Folder),
            Some(url) => url,
        };
        let endpoint = or_variables(
            self.s3_endpoint.as_ref(),
            ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"],
        );
        let region = or_variables(
            self.s3_region.as_ref(),
            ["AWS_REGION", "AWS_DEFAULT_REGION"],
        );
        let region = region.unwrap_or_else(|| DEFAULT_REGION.to_owned());
        Place::new(url, endpoint, region).map(BlobPlace::Bucket)
    }
}
