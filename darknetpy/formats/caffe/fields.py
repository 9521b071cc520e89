"""The part of caffe.proto that we read. A field is `name=number:type`, then `*` if it repeats or `/default`."""

ENUMS = {
    "Phase": "TRAIN=0 TEST=1",
    "Engine": "DEFAULT=0 CAFFE=1 CUDNN=2",
    "VarianceNorm": "FAN_IN=0 FAN_OUT=1 AVERAGE=2",
    "SnapshotFormat": "HDF5=0 BINARYPROTO=1",
    "SolverMode": "CPU=0 GPU=1",
    "SolverType": "SGD=0 NESTEROV=1 ADAGRAD=2 RMSPROP=3 ADADELTA=4 ADAM=5",
    "ShareMode": "STRICT=0 PERMISSIVE=1",
    "Normalization": "FULL=0 VALID=1 BATCH_SIZE=2 NONE=3",
    "Database": "LEVELDB=0 LMDB=1",
    "Operation": "PROD=0 SUM=1 MAX=2",
    "Region": "ACROSS_CHANNELS=0 WITHIN_CHANNEL=1",
    "PoolMethod": "MAX=0 AVE=1 STOCHASTIC=2",
    "RoundMode": "CEIL=0 FLOOR=1",
    "V1Type": """NONE=0 ACCURACY=1 BNLL=2 CONCAT=3 CONVOLUTION=4 DATA=5 DROPOUT=6 EUCLIDEAN_LOSS=7 FLATTEN=8 HDF5_DATA=9
        HDF5_OUTPUT=10 IM2COL=11 IMAGE_DATA=12 INFOGAIN_LOSS=13 INNER_PRODUCT=14 LRN=15 MULTINOMIAL_LOGISTIC_LOSS=16
        POOLING=17 RELU=18 SIGMOID=19 SOFTMAX=20 SOFTMAX_LOSS=21 SPLIT=22 TANH=23 WINDOW_DATA=24 ELTWISE=25 POWER=26
        SIGMOID_CROSS_ENTROPY_LOSS=27 HINGE_LOSS=28 MEMORY_DATA=29 ARGMAX=30 THRESHOLD=31 DUMMY_DATA=32 SLICE=33 MVN=34
        ABSVAL=35 SILENCE=36 CONTRASTIVE_LOSS=37 EXP=38 DECONVOLUTION=39""",
}

_OLD_TRANSFORM = "scale=2:float/1 mean_file=3:string crop_size=5:uint32 mirror=6:bool"

MESSAGES = {
    "Shape": "dim=1:int64*",
    "BlobProto": """num=1:int32 channels=2:int32 height=3:int32 width=4:int32 data=5:float* diff=6:float* shape=7:Shape
        double_data=8:double* double_diff=9:double*""",
    "SolverState": "iter=1:int32 learned_net=2:string history=3:BlobProto* current_step=4:int32",
    "SolverParameter": """train_net=1:string test_net=2:string* test_iter=3:int32* test_interval=4:int32 base_lr=5:float
        display=6:int32 max_iter=7:int32 lr_policy=8:string gamma=9:float power=10:float momentum=11:float
        weight_decay=12:float stepsize=13:int32 snapshot=14:int32 snapshot_prefix=15:string snapshot_diff=16:bool
        solver_mode=17:SolverMode/GPU device_id=18:int32 test_compute_loss=19:bool random_seed=20:int64/-1
        train_net_param=21:NetParameter test_net_param=22:NetParameter* debug_info=23:bool net=24:string
        net_param=25:NetParameter train_state=26:State test_state=27:State* snapshot_after_train=28:bool/true
        regularization_type=29:string/L2 solver_type=30:SolverType delta=31:float/1e-8 test_initialization=32:bool/true
        average_loss=33:int32/1 stepvalue=34:int32* clip_gradients=35:float/-1 iter_size=36:int32/1
        snapshot_format=37:SnapshotFormat/BINARYPROTO rms_decay=38:float/0.99 momentum2=39:float/0.999
        type=40:string/SGD layer_wise_reduce=41:bool/true weights=42:string*""",
    "NetParameter": """name=1:string layers=2:V1Layer* input=3:string* input_dim=4:int32* force_backward=5:bool
        state=6:State debug_info=7:bool input_shape=8:Shape* layer=100:Layer*""",
    "State": "phase=1:Phase/TEST level=2:int32 stage=3:string*",
    "Rule": "phase=1:Phase min_level=2:int32 max_level=3:int32 stage=4:string* not_stage=5:string*",
    "ParamSpec": "name=1:string share_mode=2:ShareMode lr_mult=3:float/1 decay_mult=4:float/1",
    "Layer": """name=1:string type=2:string bottom=3:string* top=4:string* loss_weight=5:float* param=6:ParamSpec*
        blobs=7:BlobProto* include=8:Rule* exclude=9:Rule* phase=10:Phase propagate_down=11:bool*""",
    "V1Layer": """layer=1:V0Layer bottom=2:string* top=3:string* name=4:string type=5:V1Type blobs=6:BlobProto*
        blobs_lr=7:float* weight_decay=8:float* include=32:Rule* exclude=33:Rule* loss_weight=35:float*
        param=1001:string* blob_share_mode=1002:ShareMode*""",
    "V0Layer": "name=1:string blobs=50:BlobProto*",
    "Filler": """type=1:string/constant value=2:float min=3:float max=4:float/1 mean=5:float std=6:float/1
        sparse=7:int32/-1 variance_norm=8:VarianceNorm""",
}

# Each layer type's settings: their field number in a current layer and in a V1 layer, then their own fields.
SETTINGS: dict[str, tuple[int, int | None, str]] = {
    "transform_param": (100, 36, """scale=1:float/1 mirror=2:bool crop_size=3:uint32 mean_file=4:string
        mean_value=5:float* force_color=6:bool force_gray=7:bool"""),
    "loss_param": (101, 42, "ignore_label=1:int32 normalize=2:bool normalization=3:Normalization/VALID"),
    "accuracy_param": (102, 27, "top_k=1:uint32/1 axis=2:int32/1 ignore_label=3:int32"),
    "concat_param": (104, 9, "concat_dim=1:uint32/1 axis=2:int32/1"),
    "convolution_param": (106, 10, """num_output=1:uint32 bias_term=2:bool/true pad=3:uint32* kernel_size=4:uint32*
        group=5:uint32/1 stride=6:uint32* weight_filler=7:Filler bias_filler=8:Filler pad_h=9:uint32 pad_w=10:uint32
        kernel_h=11:uint32 kernel_w=12:uint32 stride_h=13:uint32 stride_w=14:uint32 engine=15:Engine axis=16:int32/1
        force_nd_im2col=17:bool dilation=18:uint32*"""),
    "data_param": (107, 11, f"""source=1:string batch_size=4:uint32 rand_skip=7:uint32 backend=8:Database
        force_encoded_color=9:bool prefetch=10:uint32 {_OLD_TRANSFORM}"""),
    "dropout_param": (108, 12, "dropout_ratio=1:float/0.5"),
    "dummy_data_param": (109, 26, """data_filler=1:Filler* num=2:uint32* channels=3:uint32* height=4:uint32*
        width=5:uint32* shape=6:Shape*"""),
    "eltwise_param": (110, 24, "operation=1:Operation/SUM coeff=2:float* stable_prod_grad=3:bool/true"),
    "hdf5_data_param": (112, 13, "source=1:string batch_size=2:uint32 shuffle=3:bool"),
    "image_data_param": (115, 15, f"""source=1:string batch_size=4:uint32/1 rand_skip=7:uint32 shuffle=8:bool
        new_height=9:uint32 new_width=10:uint32 is_color=11:bool/true root_folder=12:string {_OLD_TRANSFORM}"""),
    "inner_product_param": (117, 17, """num_output=1:uint32 bias_term=2:bool/true weight_filler=3:Filler
        bias_filler=4:Filler axis=5:int32/1 transpose=6:bool"""),
    "lrn_param": (118, 18, """local_size=1:uint32/5 alpha=2:float/1 beta=3:float/0.75 norm_region=4:Region k=5:float/1
        engine=6:Engine"""),
    "memory_data_param": (119, 22, "batch_size=1:uint32 channels=2:uint32 height=3:uint32 width=4:uint32"),
    "pooling_param": (121, 19, """pool=1:PoolMethod kernel_size=2:uint32 stride=3:uint32/1 pad=4:uint32
        kernel_h=5:uint32 kernel_w=6:uint32 stride_h=7:uint32 stride_w=8:uint32 pad_h=9:uint32 pad_w=10:uint32
        engine=11:Engine global_pooling=12:bool round_mode=13:RoundMode ceil_mode=1001:bool/true"""),
    "relu_param": (123, 30, "negative_slope=1:float engine=2:Engine"),
    "sigmoid_param": (124, 38, "engine=1:Engine"),
    "softmax_param": (125, 39, "engine=1:Engine axis=2:int32/1"),
    "tanh_param": (127, 37, "engine=1:Engine"),
    "prelu_param": (131, None, "filler=1:Filler channel_shared=2:bool"),
    "reshape_param": (133, None, "shape=1:Shape axis=2:int32 num_axes=3:int32/-1"),
    "flatten_param": (135, None, "axis=1:int32/1 end_axis=2:int32/-1"),
    "batch_norm_param": (139, None, "use_global_stats=1:bool moving_average_fraction=2:float/0.999 eps=3:float/1e-5"),
    "scale_param": (142, None, """axis=1:int32/1 num_axes=2:int32/1 filler=3:Filler bias_term=4:bool
        bias_filler=5:Filler"""),
    "input_param": (143, None, "shape=1:Shape*"),
    # Caffe's forks disagree on the field numbers of this and of `ceil_mode`, so only a prototxt can set them.
    "upsample_param": (10001, None, "scale=1:float/2"),
}  # fmt: skip
