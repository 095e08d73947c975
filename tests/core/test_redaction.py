from airflow_watermark.model.text import describe_error


def test_secrets_in_options_and_urls_are_masked():
    options = {
        "credential": "client:hunter22",
        "auth": {"basic": {"password": "sw0rdfish"}},
        "warehouse": "lake",
    }
    error = OSError("hunter22 sw0rdfish postgresql://me:p%40ss@db/lake http://s3/x?X-Amz-Signature=abcd&a=1")
    assert describe_error(error, options) == (
        "OSError: *** *** postgresql://me:***@db/lake http://s3/x?X-Amz-Signature=***&a=1"
    )


def test_a_password_that_a_url_parser_split_is_masked():
    options = {"uri": "postgresql://me:p@ssw0rdHunter@db/lake"}
    assert describe_error(OSError('no host "ssw0rdHunter@db"'), options) == 'OSError: no host "***@db"'
