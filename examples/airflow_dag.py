"""Price each night's partitions. The workers have SCALEBOOK_STORE, and LAKE, such as s3://lake/motor."""

import os
from datetime import datetime

from airflow.sdk import dag, task
from airflow.sdk.exceptions import AirflowFailException


@dag(schedule="15 2 * * *", start_date=datetime(2026, 1, 1), catchup=False)
def motor_nightly():
    @task(retries=2)
    def predict(run_id=None):
        import scalebook as sb

        lake = os.environ["LAKE"]
        try:
            result = sb.predict("motor@production", f"{lake}/incoming", f"{lake}/priced", run_id=run_id)
        except sb.InputOutputError:
            raise
        except sb.ScalebookError as error:
            raise AirflowFailException(str(error)) from error  # This needs a person, not a retry.
        return result["head"]  # Airflow keeps it, apart from the store.

    predict()


motor_nightly()
