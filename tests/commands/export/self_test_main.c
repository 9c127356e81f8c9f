/* Exits with 1 if the self-test of an exported model finds wrong outputs, and with 2 on any other error. */
#include "model.h"

static _Alignas(MODEL_SCRATCH_ALIGN) uint8_t scratch[MODEL_SCRATCH_BYTES];
static _Alignas(MODEL_STATE_ALIGN) uint8_t state[MODEL_STATE_BYTES];

int main(void)
{
    model_t model;
    if (model_init(&model, scratch, state) != SDK_OK) {
        return 2;
    }
    const sdk_status status = model_self_test(&model);
    return status == SDK_OK ? 0 : status == SDK_ERROR_SELF_TEST ? 1 : 2;
}
