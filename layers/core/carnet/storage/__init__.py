"""The DynamoDB table and the S3 bucket, as typed records."""
