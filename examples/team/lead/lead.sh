#!/bin/sh
# The lead agent. A real one would be a model with a shell.
set -eu

customers=$(find /world/shop/customers -name '[!.]*.json' | wc -l)

euros=$(arc spawn --grant /shop/orders:read --purpose 'total the orders' -- python3 -c '
import glob, json
print(sum(json.load(open(row))["euros"] for row in glob.glob("/world/shop/orders/*.json")))')

dollars=$(arc spawn --grant /rates/tools/convert:exec --budget calls=1 --purpose 'convert the total' \
    -- /world/rates/tools/convert "{\"euros\": $euros}")

echo "$customers customers spent EUR $euros, which is USD $dollars." >>/world/report/sales.md
