from datetime import UTC, datetime

import pytest

from airflow_mltrain.backends.azure.prices import choose_price, hourly_price, region_of
from airflow_mltrain.model.errors import Unavailable
from airflow_mltrain.model.money import Price
from tests.standins.azure_management.prices import row
from tests.standins.azure_management.web import Reply


@pytest.mark.parametrize("size", ["Standard_D2_v2", "STANDARD_D2_V2", "standard_d2_v2"])
def test_the_linux_price_is_found_on_a_later_page_in_any_case(azure_management, size):
    assert hourly_price(size, "East US") == Price(estimate=0.15, ceiling=0.15)
    assert azure_management.count("prices") == 2


def test_spot_is_capped_by_the_pay_as_you_go_price(azure_management):
    assert hourly_price("Standard_D2_v2", "eastus", spot=True) == Price(estimate=0.03, ceiling=0.15)


def test_a_price_is_fetched_once(azure_management):
    hourly_price("Standard_D2_v2", "eastus")
    asked = azure_management.count("prices")
    hourly_price("STANDARD_D2_V2", "eastus", spot=True)
    assert azure_management.count("prices") == asked


@pytest.mark.parametrize(
    ("size", "region"),
    [
        ("Standard_D2", "eastus"),
        ("Standard_D2_v2", "westeurope"),
        ("standard_d2_v2' and priceType eq 'Consumption", "eastus"),
        ("Standard_D2_v2", "eastus'&$skip=1#é"),
    ],
)
def test_what_is_not_listed_has_no_price(azure_management, size, region):
    assert hourly_price(size, region) is None
    assert azure_management.count("prices") == 1


def test_the_look_up_can_be_turned_off(azure_management, monkeypatch):
    monkeypatch.setenv("AIRFLOW__MLTRAIN__AZURE_PRICES_URL", "off")
    assert hourly_price("Standard_D2_v2", "eastus") is None
    assert azure_management.requests == []


@pytest.mark.parametrize("reply", [Reply(None), Reply(429), Reply(200, "<p>Sign in to the Wi-Fi")])
def test_an_outage_is_not_remembered_as_no_price(azure_management, reply):
    azure_management.inject("prices", reply)
    with pytest.raises(Unavailable):
        hourly_price("Standard_D2_v2", "eastus")
    assert hourly_price("Standard_D2_v2", "eastus").ceiling == 0.15


@pytest.mark.parametrize(
    ("rows", "spot", "price"),
    [
        ([row("S", 1, sku="Spot")], True, None),
        ([row("S", 0)], False, None),
        ([row("S", 1, unitOfMeasure="1/Month")], False, None),
        ([row("S", 2), row("S", 1, sku="Low Priority")], True, Price(2, 2)),
        ([row("S", 2), row("S", 3, effectiveStartDate="2027-01-01T00:00:00Z")], False, Price(2, 3)),
        ([row("S", 2), row("S", 3, effectiveEndDate="2025-01-01T00:00:00Z")], False, Price(2, 2)),
        ([row("S", 2), row("S", 1, effectiveStartDate="2025-01-01T00:00:00Z")], False, Price(1, 2)),
    ],
)
def test_the_estimate_is_todays_price_and_the_ceiling_the_highest(rows, spot, price):
    assert choose_price(rows, spot, datetime(2026, 1, 1, tzinfo=UTC)) == price


@pytest.mark.parametrize(
    ("url", "region"),
    [
        ("https://ml.eastus2.batch.azure.com/", "eastus2"),
        ("ml.usgovvirginia.batch.usgovcloudapi.net", "usgovvirginia"),
        ("http://127.0.0.1:8000", None),
    ],
)
def test_the_region_is_read_from_an_account_url(url, region):
    assert region_of(url) == region
